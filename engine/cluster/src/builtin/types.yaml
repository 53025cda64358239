# What the real server does to built-in types, beyond what its OpenAPI (openapi.json) says.
#
#   default  values of absent fields; those that depend on other fields are in defaults.rs
#   omit     numbers and booleans that are left out when zero; strings, lists and maps always are
#   keep     strings and lists that are kept when empty
#   zero     what an unset field is written as
#   require  fields that may not be absent or blank
#   range    the least and greatest value of a number
#   format   the format of a string

apiextensions.CustomResourceColumnDefinition: {omit: [priority], require: [name, type]}
apiextensions.CustomResourceDefinitionNames: {require: [plural, kind], format: {plural: service-name}}
apiextensions.CustomResourceDefinitionSpec:
  {default: {conversion: {strategy: None}}, omit: [preserveUnknownFields], require: [group, scope]}
apiextensions.CustomResourceDefinitionStatus: {zero: {conditions: null, storedVersions: null}}
apiextensions.CustomResourceDefinitionVersion: {omit: [deprecated], require: [name], format: {name: service-name}}

apps.DaemonSetSpec: {default: {revisionHistoryLimit: 10}, omit: [minReadySeconds]}
apps.DaemonSetStatus: {omit: [numberAvailable, numberUnavailable, observedGeneration, updatedNumberScheduled]}
apps.DeploymentSpec:
  default: {replicas: 1, revisionHistoryLimit: 10, progressDeadlineSeconds: 600}
  omit: [minReadySeconds, paused]
  range: &replicas {replicas: [0], minReadySeconds: [0]}
apps.DeploymentStatus:
  omit: [availableReplicas, observedGeneration, readyReplicas, replicas, unavailableReplicas, updatedReplicas]
apps.ReplicaSetSpec: {default: {replicas: 1}, omit: [minReadySeconds], range: *replicas}
apps.ReplicaSetStatus: {omit: [availableReplicas, fullyLabeledReplicas, observedGeneration, readyReplicas]}
apps.RollingUpdateDaemonSet: {default: {maxUnavailable: 1, maxSurge: 0}}
apps.RollingUpdateDeployment: {default: {maxUnavailable: 25%, maxSurge: 25%}}
apps.RollingUpdateStatefulSetStrategy: {default: {partition: 0}}
apps.StatefulSetPersistentVolumeClaimRetentionPolicy: {default: {whenDeleted: Retain, whenScaled: Retain}}
apps.StatefulSetSpec:
  default:
    {replicas: 1, revisionHistoryLimit: 10, podManagementPolicy: OrderedReady, persistentVolumeClaimRetentionPolicy: {}}
  omit: [minReadySeconds]
  range: *replicas
apps.StatefulSetStatus: {omit: [currentReplicas, observedGeneration, readyReplicas, updatedReplicas]}

batch.CronJobSpec:
  default: {concurrencyPolicy: Allow, suspend: false, successfulJobsHistoryLimit: 3, failedJobsHistoryLimit: 1}
  require: [schedule]
batch.JobSpec: {range: {parallelism: [0], completions: [0], backoffLimit: [0], ttlSecondsAfterFinished: [0]}}
batch.JobStatus: {omit: [active, failed, succeeded]}

coordination.LeaseSpec: {keep: [holderIdentity], range: {leaseDurationSeconds: [1], leaseTransitions: [0]}}

core.ConfigMapVolumeSource: &mode {default: {defaultMode: 420}}
core.Container:
  default: {terminationMessagePath: /dev/termination-log, terminationMessagePolicy: File}
  omit: [stdin, stdinOnce, tty]
  require: [name, image]
  format: {name: dns-label}
core.ContainerPort: {omit: [hostPort], require: [containerPort], range: {containerPort: [0, 65535]}}
core.ContainerStateTerminated: {omit: [signal]}
core.DownwardAPIVolumeSource: *mode
core.EndpointAddress: {format: {ip: ip}}
core.EndpointPort: {default: {protocol: TCP}, range: {port: [1, 65535]}}
core.EnvVar: {require: [name]}
core.Event: {omit: [count]}
core.HTTPGetAction: {default: {path: /, scheme: HTTP}}
core.HostPathVolumeSource: {default: {type: ""}, require: [path]}
core.NamespaceStatus: {default: {phase: Active}}
core.NodeSpec: {omit: [unschedulable]}
core.ObjectFieldSelector: {default: {apiVersion: v1}}
core.PersistentVolumeClaimSpec: {default: {volumeMode: Filesystem}, keep: [storageClassName], require: [accessModes]}
core.PersistentVolumeClaimStatus: {default: {phase: Pending}}
core.PodCondition: {omit: [observedGeneration]}
core.PodSpec:
  default: {dnsPolicy: ClusterFirst, restartPolicy: Always, schedulerName: default-scheduler, securityContext: {},
    terminationGracePeriodSeconds: 30}
  omit: [hostIPC, hostNetwork, hostPID]
  require: [containers]
core.PodStatus: {omit: [observedGeneration]}
core.Probe:
  default: {timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}
  omit: [initialDelaySeconds, timeoutSeconds, periodSeconds, successThreshold, failureThreshold]
core.ProjectedVolumeSource: *mode
core.ResourceFieldSelector: {zero: {divisor: "0"}}
core.Secret: {default: {type: Opaque}}
core.SecretVolumeSource: *mode
core.ServiceAccountTokenProjection: {default: {expirationSeconds: 3600}}
core.ServicePort: {omit: [nodePort], zero: {targetPort: 0}, range: {port: [1, 65535]}, format: {name: dns-label}}
core.ServiceSpec: {omit: [healthCheckNodePort, publishNotReadyAddresses]}
core.Volume: {require: [name], format: {name: dns-label}}
core.VolumeMount: {require: [name, mountPath]}

discovery.Endpoint: {require: [addresses]}
discovery.EndpointPort: {default: {name: "", protocol: TCP}}
discovery.EndpointSlice: {zero: {ports: null}, keep: [endpoints, ports]}

events.Event: {omit: [deprecatedCount], require: [eventTime]}

meta.Condition: {omit: [observedGeneration]}
meta.ObjectMeta: {omit: [generation]}

networking.HTTPIngressPath: {require: [pathType]}
networking.ServiceBackendPort: {omit: [number]}

policy.PodDisruptionBudgetStatus: {omit: [observedGeneration]}

rbac.ClusterRole: &rules {zero: {rules: null}, keep: [rules]}
rbac.PolicyRule: {require: [verbs]}
rbac.Role: *rules
rbac.RoleRef: {require: [name]}
rbac.Subject: {require: [name]}
