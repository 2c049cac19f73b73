# Only the fields that the applications read.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipaddresspools.metallb.io
spec:
  group: metallb.io
  scope: Namespaced
  names: {kind: IPAddressPool, plural: ipaddresspools}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [addresses]
              properties:
                addresses: {type: array, items: {type: string}}
                autoAssign: {type: boolean, default: true}
                avoidBuggyIPs: {type: boolean, default: false}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servicel2statuses.metallb.io
spec:
  group: metallb.io
  scope: Namespaced
  names: {kind: ServiceL2Status, plural: servicel2statuses}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object}
            status:
              type: object
              properties:
                # A speaker cannot change these once it has written them.
                node: {type: string, x-kubernetes-validations: [{rule: self == oldSelf}]}
                serviceName: {type: string, x-kubernetes-validations: [{rule: self == oldSelf}]}
                serviceNamespace: {type: string, x-kubernetes-validations: [{rule: self == oldSelf}]}
