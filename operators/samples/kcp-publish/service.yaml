# For the service cluster: an internal kind, and its publication under a public name.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: postgresclusters.internal.example.com
spec:
  group: internal.example.com
  scope: Namespaced
  names: {kind: PostgresCluster, plural: postgresclusters, shortNames: [pgc]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              replicas: {type: integer, minimum: 1}
              passwordSecret: {type: string}
---
apiVersion: syncagent.kcp.io/v1alpha1
kind: PublishedResource
metadata:
  name: databases
spec:
  resource:
    apiGroup: internal.example.com
    kind: PostgresCluster
  projection:
    group: databases.example.com
    kind: Database
    shortNames: [db]
  naming:
    namespace: tenants
  related:
  - identifier: password
    origin: service
    version: v1
    resource: secrets
    object:
      reference:
        path: spec.passwordSecret
