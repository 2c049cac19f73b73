apiVersion: v1
kind: Namespace
metadata:
  name: hcloud-floater
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: hcloud-floater, namespace: hcloud-floater}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hcloud-floater}
rules:
  - {apiGroups: [""], resources: [services, pods], verbs: [list, watch]}
  # It works without each of these. The README says what is lost.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [metallb.io], resources: [servicel2statuses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hcloud-floater}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hcloud-floater}
subjects:
  - {kind: ServiceAccount, name: hcloud-floater, namespace: hcloud-floater}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hcloud-floater, namespace: hcloud-floater}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [hcloud-floater], verbs: [get, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hcloud-floater, namespace: hcloud-floater}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hcloud-floater}
subjects:
  - {kind: ServiceAccount, name: hcloud-floater, namespace: hcloud-floater}
