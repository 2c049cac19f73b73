apiVersion: apps/v1
kind: Deployment
metadata: {name: hcloud-floater, namespace: hcloud-floater}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: hcloud-floater}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hcloud-floater}
    spec:
      serviceAccountName: hcloud-floater
      terminationGracePeriodSeconds: 45
      # The node that fails must not take both replicas with it.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: hcloud-floater}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hcloud-floater
          image: hcloud-floater
          command: [/main]
          args:
            - --hcloud-token-file=/var/run/hcloud/token
            - --metallb-namespace=metallb-system
            - --leader-elect
            - --metrics-address=:8080
            - --log-level=info
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /var/run/hcloud, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: hcloud}
