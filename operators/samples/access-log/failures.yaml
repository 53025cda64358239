# The failed requests of one service in one cluster.
apiVersion: observability.enterprise.mesh.gloo.solo.io/v1alpha1
kind: AccessLogRecord
metadata:
  name: checkout-failures
  namespace: default
spec:
  workloadSelectors:
  - clusters: [east]
    namespaces: [shop]
    labels:
      app: checkout
  filters:
  - statusCodeMatcher:
      comparator: GE
      value: 500
