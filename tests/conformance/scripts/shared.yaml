# The custom kinds that every script may use.
- metadata: {name: widgets.shared.test}
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  spec:
    group: shared.test
    scope: Namespaced
    names: {kind: Widget, plural: widgets}
    versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      selectableFields: [{jsonPath: .spec.color}, {jsonPath: .spec.size}]
      additionalPrinterColumns:
      - {name: Size, type: integer, jsonPath: .spec.size}
      - {name: Tags, type: string, jsonPath: .spec.tags, priority: 1}
      - {name: Count, type: string, jsonPath: '.spec.parts[?(@.name=="p")].count'}
      - {name: Tier, type: string, jsonPath: '.metadata.labels.a\.test/tier'}
      - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer, minimum: 0, maximum: 10}
                color: {type: string, enum: [red, blue], default: red}
                word: {type: string, pattern: '^[a-z]+$', minLength: 2, maxLength: 5}
                ratio: {type: number, minimum: 0, exclusiveMinimum: true, multipleOf: 0.5}
                small: {type: integer, format: int32}
                when: {type: string, format: date-time}
                address: {type: string, format: ipv4}
                note: {type: string, nullable: true}
                port: {x-kubernetes-int-or-string: true}
                args: {type: array, items: {type: string}, maxItems: 3}
                tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
                parts:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties: {name: {type: string}, count: {type: integer, default: 1}, note: {type: string}}
                settings: {type: object, additionalProperties: {type: string}}
                whole: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                limits: {type: object, properties: {soft: {type: integer, default: 5}, hard: {type: integer}}}
                extra: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {known: {type: object}}}
                inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                either:
                  type: object
                  properties: {a: {type: string}, b: {type: string}}
                  oneOf: [{required: [a]}, {required: [b]}]
            status:
              type: object
              properties: {phase: {type: string, enum: [Up, Down]}, seen: {type: integer}}
- metadata: {name: blobs.shared.test}
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  spec:
    group: shared.test
    scope: Namespaced
    names: {kind: Blob, plural: blobs}
    versions: &open
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
- metadata: {name: zones.shared.test}
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  spec: {group: shared.test, scope: Cluster, names: {kind: Zone, plural: zones}, versions: *open}
- metadata: {name: ruleds.shared.test}
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  spec:
    group: shared.test
    scope: Namespaced
    names: {kind: Ruled, plural: ruleds}
    versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata: {type: object, properties: {name: {type: string, maxLength: 5}}}
            spec:
              type: object
              x-kubernetes-validations: [{rule: '!has(self.max) || self.min <= self.max', message: min exceeds max}]
              properties:
                min: {type: integer, default: 0}
                max: {type: integer}
                id: {type: string, maxLength: 9, x-kubernetes-validations: [{rule: self == oldSelf}]}
                host:
                  type: string
                  maxLength: 20
                  x-kubernetes-validations: [{rule: '!self.contains("*")', reason: FieldValueForbidden}]
