# The provider finds the operator by this Service's name and its port's.
apiVersion: v1
kind: Service
metadata:
  name: operator-ip
  namespace: akash-services
spec:
  selector:
    app.kubernetes.io/name: ip
    app.kubernetes.io/instance: ip-service
    app.kubernetes.io/component: operator
    app.kubernetes.io/part-of: provider
  ports:
    - {name: rest, port: 8080, targetPort: rest}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator-ip
  namespace: akash-services
spec:
  replicas: 2
  selector:
    matchLabels: &pod
      app.kubernetes.io/name: ip
      app.kubernetes.io/instance: ip-service
      app.kubernetes.io/component: operator
      app.kubernetes.io/part-of: provider
  template:
    metadata:
      labels: *pod
    spec:
      serviceAccountName: operator-ip
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *pod}
      containers:
        - name: operator-ip
          image: ip-operator
          args: [--leader-elect, --max-closed=10m, "--metrics-address=:9090"]
          envFrom:
            # It must hold AP_PROVIDER.
            - configMapRef: {name: operator-ip}
          ports:
            - {name: rest, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
