apiVersion: v1
kind: Namespace
metadata: {name: keelson-example}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubebuilder, namespace: keelson-example}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: keelson-example}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: keelson-example}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keelson-example}
subjects:
  - {kind: ServiceAccount, name: kubebuilder, namespace: keelson-example}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubebuilder, namespace: keelson-example}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubebuilder], verbs: [get, create, update, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubebuilder, namespace: keelson-example}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubebuilder}
subjects:
  - {kind: ServiceAccount, name: kubebuilder, namespace: keelson-example}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kubebuilder, namespace: keelson-example}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: kubebuilder}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubebuilder}
    spec:
      serviceAccountName: kubebuilder
      terminationGracePeriodSeconds: 45 # a drain of 30s, and the release
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kubebuilder
          image: kubebuilder
          args: [--leader-elect, "--metrics-address=:8080"]
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
