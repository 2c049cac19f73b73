apiVersion: v1
kind: ServiceAccount
metadata:
  name: lease-reaper
  namespace: akash-services
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lease-reaper
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, delete]
  # Optional. It counts the GPUs that pods hold, and finds live leases that have no pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lease-reaper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lease-reaper}
subjects:
  - {kind: ServiceAccount, name: lease-reaper, namespace: akash-services}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lease-reaper
  namespace: lease
rules:
  - apiGroups: [akash.network]
    resources: [manifests, providerhosts, providerleasedips]
    verbs: [get, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lease-reaper
  namespace: lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lease-reaper}
subjects:
  - {kind: ServiceAccount, name: lease-reaper, namespace: akash-services}
