//! Writing JSON with its keys in the API server's order, which is that of the fields of its Go types.

use serde_json::Value;

/// The order of the keys within the object, or the list's objects, at `field`. Any others are sorted.
fn order(field: &str) -> &'static str {
    match field {
        "metadata" => {
            "name generateName namespace uid resourceVersion generation creationTimestamp labels annotations \
             ownerReferences managedFields"
        }
        "ownerReferences" => "apiVersion kind name uid controller blockOwnerDeletion",
        "managedFields" => "manager operation apiVersion time fieldsType fieldsV1 subresource",
        "spec" => {
            "volumes containers restartPolicy terminationGracePeriodSeconds dnsPolicy nodeSelector serviceAccountName \
             serviceAccount nodeName securityContext affinity schedulerName tolerations priority \
             enableServiceLinks preemptionPolicy"
        }
        "volumes" | "secretKeyRef" => "name",
        "configMap" => "name items defaultMode",
        "secret" => "secretName defaultMode",
        "projected" => "sources defaultMode",
        "items" => "key path fieldRef",
        "containers" => {
            "name image args ports env resources volumeMounts livenessProbe readinessProbe terminationMessagePath \
             terminationMessagePolicy imagePullPolicy securityContext"
        }
        "preferredDuringSchedulingIgnoredDuringExecution" => "weight podAffinityTerm",
        "linux" => "uid gid supplementalGroups",
        "ports" => "name containerPort protocol",
        "volumeMounts" => "name readOnly mountPath",
        "livenessProbe" | "readinessProbe" => {
            "httpGet initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold"
        }
        "securityContext" => "capabilities runAsUser runAsNonRoot readOnlyRootFilesystem allowPrivilegeEscalation",
        "tolerations" => "key operator value effect tolerationSeconds",
        "status" => {
            "observedGeneration phase conditions hostIP hostIPs podIP podIPs startTime containerStatuses qosClass"
        }
        "conditions" => "type observedGeneration status lastProbeTime lastTransitionTime",
        "containerStatuses" => {
            "name state lastState ready restartCount image imageID containerID started allocatedResources resources user"
        }
        _ => "",
    }
}

pub(super) fn to_json(field: &str, value: &Value) -> String {
    match value {
        Value::Object(object) => {
            let mut entries: Vec<_> = object.iter().collect();
            let rank = |key: &str| order(field).split(' ').position(|known| known == key).unwrap_or(usize::MAX);
            entries.sort_by_cached_key(|(key, _)| (rank(key), *key));
            let write = |(key, value): (&String, _)| format!("{}:{}", Value::from(key.as_str()), to_json(key, value));
            format!("{{{}}}", entries.into_iter().map(write).collect::<Vec<_>>().join(","))
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| to_json(field, item)).collect::<Vec<_>>().join(","))
        }
        scalar => scalar.to_string(),
    }
}
