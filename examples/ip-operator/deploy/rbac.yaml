apiVersion: v1
kind: ServiceAccount
metadata:
  name: operator-ip
  namespace: akash-services
---
# Each lease has a namespace of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson-ip-operator
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson-ip-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keelson-ip-operator}
subjects:
  - {kind: ServiceAccount, name: operator-ip, namespace: akash-services}
---
# What the provider asks for, and Events about it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keelson-ip-operator
  namespace: lease
rules:
  - apiGroups: [akash.network]
    resources: [providerleasedips]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keelson-ip-operator
  namespace: lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keelson-ip-operator}
subjects:
  - {kind: ServiceAccount, name: operator-ip, namespace: akash-services}
---
# Counting addresses without MetalLB's metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keelson-ip-operator
  namespace: metallb-system
rules:
  - apiGroups: [metallb.io]
    resources: [ipaddresspools]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keelson-ip-operator
  namespace: metallb-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keelson-ip-operator}
subjects:
  - {kind: ServiceAccount, name: operator-ip, namespace: akash-services}
---
# The election.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keelson-ip-operator
  namespace: akash-services
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ip-operator]
    verbs: [get, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keelson-ip-operator
  namespace: akash-services
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keelson-ip-operator}
subjects:
  - {kind: ServiceAccount, name: operator-ip, namespace: akash-services}
