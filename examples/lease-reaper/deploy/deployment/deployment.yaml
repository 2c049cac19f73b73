apiVersion: apps/v1
kind: Deployment
metadata:
  name: lease-reaper
  namespace: akash-services
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: lease-reaper}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lease-reaper}
    spec:
      serviceAccountName: lease-reaper
      enableServiceLinks: false # A Service of this name would set LEASE_REAPER_* variables.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: lease-reaper
          image: lease-reaper
          args: [--leader-elect, "--metrics-address=:8080"]
          envFrom:
            - configMapRef: {name: lease-reaper}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
