# Any request that asks to be logged, to any workload in any cluster.
apiVersion: observability.enterprise.mesh.gloo.solo.io/v1alpha1
kind: AccessLogRecord
metadata:
  name: debug-header
  namespace: default
spec:
  filters:
  - headerMatcher:
      name: x-debug
      value: "1"
