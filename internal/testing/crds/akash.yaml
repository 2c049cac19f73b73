# Only the fields that the applications read.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: manifests.akash.network
spec:
  group: akash.network
  scope: Namespaced
  names: {kind: Manifest, plural: manifests}
  versions:
    - name: v2beta2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                lease_id:
                  type: object
                  properties:
                    owner: {type: string}
                    dseq: {type: string}
                    gseq: {type: integer}
                    oseq: {type: integer}
                    provider: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: providerhosts.akash.network
spec:
  group: akash.network
  scope: Namespaced
  names: {kind: ProviderHost, plural: providerhosts}
  versions:
    - name: v2beta2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                owner: {type: string}
                dseq: {type: integer}
                gseq: {type: integer}
                oseq: {type: integer}
                provider: {type: string}
                hostname: {type: string}
                service_name: {type: string}
                external_port: {type: integer}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: providerleasedips.akash.network
spec:
  group: akash.network
  scope: Namespaced
  names: {kind: ProviderLeasedIP, plural: providerleasedips}
  versions:
    - name: v2beta2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                lease_id:
                  type: object
                  properties:
                    owner: {type: string}
                    dseq: {type: string}
                    gseq: {type: integer}
                    oseq: {type: integer}
                    provider: {type: string}
                service_name: {type: string}
                sharing_key: {type: string}
                protocol: {type: string}
                port: {type: integer}
                external_port: {type: integer}
