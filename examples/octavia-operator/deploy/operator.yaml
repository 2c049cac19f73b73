apiVersion: v1
kind: Namespace
metadata: {name: octavia-operator}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: octavia-operator, namespace: octavia-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: octavia-operator}
rules:
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [services/status], verbs: [update]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: octavia-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: octavia-operator}
subjects:
  - {kind: ServiceAccount, name: octavia-operator, namespace: octavia-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: octavia-operator, namespace: octavia-operator}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [octavia-operator], verbs: [get, create, update, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: octavia-operator, namespace: octavia-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: octavia-operator}
subjects:
  - {kind: ServiceAccount, name: octavia-operator, namespace: octavia-operator}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: octavia-operator, namespace: octavia-operator}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: octavia-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: octavia-operator}
    spec:
      serviceAccountName: octavia-operator
      terminationGracePeriodSeconds: 45 # a drain of 30s, and the release
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: octavia-operator
          image: octavia-operator
          args: [--leader-elect, "--metrics-address=:8080"]
          envFrom:
            - configMapRef: {name: octavia-operator} # OS_CLOUD, and the flags as OCTAVIA_OPERATOR_*
          volumeMounts:
            - {name: clouds, mountPath: /etc/openstack, readOnly: true}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe: # Nothing is served until it has logged in.
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 30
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
      volumes:
        - name: clouds
          secret: {secretName: octavia-operator}
