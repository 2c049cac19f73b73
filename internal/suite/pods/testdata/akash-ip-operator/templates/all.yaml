{{- $labels := "{app.kubernetes.io/name: ip, app.kubernetes.io/instance: ip-service, app.kubernetes.io/component: operator, app.kubernetes.io/part-of: provider}" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator-ip}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: operator-ip}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: akash-operator-ip}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: akash-operator-ip}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: akash-operator-ip}
subjects: [{kind: ServiceAccount, name: operator-ip, namespace: akash-services}]
---
apiVersion: v1
kind: Service
metadata: {name: operator-ip}
spec:
  selector: {{ $labels }}
  ports: [{name: rest, port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator-ip}
spec:
  selector: {matchLabels: {{ $labels }}}
  template:
    metadata: {labels: {{ $labels }}}
    spec:
      serviceAccountName: operator-ip
      containers:
        - name: akash
          image: node.test/akash:absent
          imagePullPolicy: Never
          securityContext:
            {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
