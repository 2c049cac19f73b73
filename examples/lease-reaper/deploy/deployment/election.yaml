apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lease-reaper-election
  namespace: akash-services
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lease-reaper]
    verbs: [get, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lease-reaper-election
  namespace: akash-services
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lease-reaper-election}
subjects:
  - {kind: ServiceAccount, name: lease-reaper, namespace: akash-services}
