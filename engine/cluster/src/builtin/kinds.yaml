# The built-in kinds, all in version v1. Their structure is in openapi.json, and their defaults in types.yaml.
#
#   names           the format of metadata.name; a DNS subdomain unless given
#   status          has a status subresource
#   generation      counts changes outside metadata and status
#   createOnUpdate  a PUT creates what is absent
#   needsVersion    a PUT must carry a resourceVersion
#   returnsDeleted  a DELETE answers with the object, not with a Status
#   immutable       fields that may not change
#   onlyMutable     if given, the only fields of spec that may change
#   podTemplate     where the pod template is
#   selectable      field selectors beyond name and namespace: label[=path[|value when absent]]
#   columns         the Table's columns: heading[:type], with * for those of wide output
#   refused         subresources that a real server has and this one does not

- {kind: ConfigMap, plural: configmaps, shortNames: [cm], columns: [Name, Data, Age]}
- {kind: Endpoints, plural: endpoints, shortNames: [ep], createOnUpdate: true, columns: [Name, Endpoints, Age]}
- kind: Event
  plural: events
  shortNames: [ev]
  names: path-segment
  createOnUpdate: true
  selectable: [involvedObject.kind, involvedObject.namespace, involvedObject.name, involvedObject.uid,
    involvedObject.apiVersion, involvedObject.resourceVersion, involvedObject.fieldPath, reason, reportingComponent,
    source=source.component, type]
  columns: &event [Last Seen, Type, Reason, Object, Subobject*, Source*, Message, First Seen*, Count*, Name*]
- kind: Namespace
  plural: namespaces
  shortNames: [ns]
  clusterScoped: true
  names: dns-label
  status: true
  returnsDeleted: true
  selectable: [status.phase]
  columns: [Name, Status, Age]
  refused: [finalize]
- kind: Node
  plural: nodes
  shortNames: ["no"]
  clusterScoped: true
  status: true
  selectable: [spec.unschedulable=spec.unschedulable|false]
  columns: [Name, Status, Roles, Age, Version, Internal-IP*, External-IP*, OS-Image*, Kernel-Version*,
    Container-Runtime*]
  refused: [proxy]
- kind: PersistentVolumeClaim
  plural: persistentvolumeclaims
  shortNames: [pvc]
  status: true
  returnsDeleted: true
  columns: [Name, Status, Volume, Capacity, Access Modes, StorageClass, VolumeAttributesClass, Age, VolumeMode*]
- kind: Pod
  plural: pods
  shortNames: [po]
  categories: [all]
  status: true
  generation: true
  returnsDeleted: true
  selectable: [spec.nodeName, spec.restartPolicy, spec.schedulerName, spec.serviceAccountName,
    spec.hostNetwork=spec.hostNetwork|false, status.phase, status.podIP, status.nominatedNodeName]
  columns: [Name, Ready, Status, Restarts, Age, IP*, Node*, Nominated Node*, Readiness Gates*]
  refused: [attach, binding, ephemeralcontainers, eviction, exec, log, portforward, proxy, resize]
- {kind: Secret, plural: secrets, immutable: [type], selectable: [type], columns: [Name, Type, Data, Age]}
- kind: ServiceAccount
  plural: serviceaccounts
  shortNames: [sa]
  returnsDeleted: true
  columns: [Name, Secrets, Age]
  refused: [token]
- kind: Service
  plural: services
  shortNames: [svc]
  categories: [all]
  names: service-name
  status: true
  createOnUpdate: true
  returnsDeleted: true
  selectable: [spec.clusterIP, spec.type]
  columns: [Name, Type, Cluster-IP, External-IP, Port(s), Age, Selector*]
  refused: [proxy]

- kind: DaemonSet
  group: apps
  plural: daemonsets
  shortNames: [ds]
  categories: [all]
  status: true
  generation: true
  immutable: [spec.selector]
  podTemplate: spec.template
  columns: [Name, "Desired:integer", "Current:integer", "Ready:integer", "Up-to-date:integer", "Available:integer",
    Node Selector, Age, Containers*, Images*, Selector*]
- kind: Deployment
  group: apps
  plural: deployments
  shortNames: [deploy]
  categories: [all]
  status: true
  generation: true
  immutable: [spec.selector]
  podTemplate: spec.template
  columns: [Name, Ready, Up-to-date, Available, Age, Containers*, Images*, Selector*]
  refused: [scale]
- kind: ReplicaSet
  group: apps
  plural: replicasets
  shortNames: [rs]
  categories: [all]
  status: true
  generation: true
  immutable: [spec.selector]
  podTemplate: spec.template
  selectable: [status.replicas]
  columns: [Name, "Desired:integer", "Current:integer", "Ready:integer", Age, Containers*, Images*, Selector*]
  refused: [scale]
- kind: StatefulSet
  group: apps
  plural: statefulsets
  shortNames: [sts]
  categories: [all]
  names: dns-label
  status: true
  generation: true
  onlyMutable: [replicas, ordinals, template, updateStrategy, revisionHistoryLimit,
    persistentVolumeClaimRetentionPolicy, minReadySeconds]
  podTemplate: spec.template
  columns: [Name, Ready, Age, Containers*, Images*]
  refused: [scale]

- kind: Event
  group: events.k8s.io
  plural: events
  storage: events
  shortNames: [ev]
  createOnUpdate: true
  immutable: [action, eventTime, reason, related, reportingInstance, type]
  selectable: [regarding.kind=involvedObject.kind, regarding.namespace=involvedObject.namespace,
    regarding.name=involvedObject.name, regarding.uid=involvedObject.uid,
    regarding.apiVersion=involvedObject.apiVersion, regarding.resourceVersion=involvedObject.resourceVersion,
    regarding.fieldPath=involvedObject.fieldPath, reason, reportingController=reportingComponent, type]
  columns: *event

- kind: CronJob
  group: batch
  plural: cronjobs
  shortNames: [cj]
  categories: [all]
  status: true
  generation: true
  podTemplate: spec.jobTemplate.spec.template
  columns: [Name, Schedule, Timezone, "Suspend:boolean", "Active:integer", Last Schedule, Age, Containers*, Images*,
    Selector*]
- kind: Job
  group: batch
  plural: jobs
  categories: [all]
  status: true
  generation: true
  immutable: [spec.selector, spec.completionMode, spec.podFailurePolicy, spec.backoffLimitPerIndex, spec.managedBy,
    spec.successPolicy]
  podTemplate: spec.template
  selectable: [status.successful=status.succeeded|0]
  columns: [Name, Status, Completions, Duration, Age, Containers*, Images*, Selector*]

- kind: Ingress
  group: networking.k8s.io
  plural: ingresses
  shortNames: [ing]
  status: true
  generation: true
  columns: [Name, Class, Hosts, Address, Ports, Age]

- kind: PodDisruptionBudget
  group: policy
  plural: poddisruptionbudgets
  shortNames: [pdb]
  names: path-segment
  status: true
  generation: true
  needsVersion: true
  columns: [Name, Min Available, Max Unavailable, "Allowed Disruptions:integer", Age]

- kind: ClusterRoleBinding
  group: rbac.authorization.k8s.io
  plural: clusterrolebindings
  clusterScoped: true
  names: path-segment
  createOnUpdate: true
  immutable: [roleRef]
  columns: &binding [Name, Role, Age, Users*, Groups*, ServiceAccounts*]
- kind: ClusterRole
  group: rbac.authorization.k8s.io
  plural: clusterroles
  clusterScoped: true
  names: path-segment
  createOnUpdate: true
  columns: &plain [Name, "Created At:date"]
- kind: RoleBinding
  group: rbac.authorization.k8s.io
  plural: rolebindings
  names: path-segment
  createOnUpdate: true
  immutable: [roleRef]
  columns: *binding
- kind: Role
  group: rbac.authorization.k8s.io
  plural: roles
  names: path-segment
  createOnUpdate: true
  columns: *plain

- kind: CustomResourceDefinition
  group: apiextensions.k8s.io
  plural: customresourcedefinitions
  shortNames: [crd, crds]
  categories: [api-extensions]
  clusterScoped: true
  status: true
  generation: true
  needsVersion: true
  immutable: [spec.scope, spec.group, spec.names.kind, spec.names.plural]
  columns: *plain

- kind: Lease
  group: coordination.k8s.io
  plural: leases
  createOnUpdate: true
  needsVersion: true
  columns: [Name, Holder, Age]

- kind: EndpointSlice
  group: discovery.k8s.io
  plural: endpointslices
  generation: true
  immutable: [addressType]
  columns: [Name, AddressType, Ports, Endpoints, Age]
