# A Deployment's pod with a sidecar, as a kubelet reports it. APP and NODE are replaced.
metadata:
  name: APP-NODE
  labels:
    app: APP
    app.kubernetes.io/name: APP
    app.kubernetes.io/instance: APP-production
    app.kubernetes.io/version: 4.18.2
    app.kubernetes.io/managed-by: Helm
    helm.sh/chart: storefront-2.7.1
    pod-template-hash: 7d9f8c6b54-APP
  annotations:
    checksum/config: 3b1f0c7e9a5d42688c0e7f1a2b3c4d5e6f708192a3b4c5d6e7f8091a2b3c4d5e
    prometheus.io/scrape: "true"
    prometheus.io/port: "9090"
    kubectl.kubernetes.io/default-container: app
  ownerReferences:
    - {apiVersion: apps/v1, kind: ReplicaSet, name: APP-7d9f8c6b54, uid: 5c0e3c0a-6d0f-4d53-9f0e-0a4a7b1c2d3e, controller: true}
spec:
  nodeName: NODE
  serviceAccountName: APP
  securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
  containers:
    - name: app
      image: registry.example/shop/APP:4.18.2
      args: [serve, --config=/etc/app/config.yaml, --log-format=json]
      ports: [{name: http, containerPort: 8080}, {name: metrics, containerPort: 9090}]
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: DATABASE_URL, valueFrom: {secretKeyRef: {name: APP-database, key: url}}}
        - {name: CACHE_ADDRESS, value: "cache.shop.svc.cluster.local:6379"}
        - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "collector.tracing.svc.cluster.local:4317"}
        - {name: OTEL_SERVICE_NAME, value: APP}
      resources: &resources {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 512Mi}}
      livenessProbe: {httpGet: {path: /healthz, port: http}}
      readinessProbe: {httpGet: {path: /readyz, port: http}}
      volumeMounts: &mounts
        - {name: config, mountPath: /etc/app}
        - {name: tmp, mountPath: /tmp}
        - {name: kube-api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
    - name: proxy
      image: registry.example/mesh/proxy:1.31.0
      resources: *resources
      readinessProbe: {httpGet: {path: /ready, port: 15021}}
      volumeMounts: *mounts
  volumes:
    - {name: config, configMap: {name: APP-config}}
    - {name: tmp, emptyDir: {}}
    - name: kube-api-access
      projected:
        sources:
          - serviceAccountToken: {path: token, expirationSeconds: 3607}
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
          - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
status:
  phase: Running
  qosClass: Burstable
  hostIP: 10.0.0.7
  podIP: 10.244.3.17
  startTime: &then "2026-01-01T00:00:00Z"
  conditions:
    - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: *then}
    - {type: Initialized, status: "True", lastTransitionTime: *then}
    - {type: Ready, status: "True", lastTransitionTime: *then}
    - {type: ContainersReady, status: "True", lastTransitionTime: *then}
    - {type: PodScheduled, status: "True", lastTransitionTime: *then}
  containerStatuses:
    - name: app
      ready: true
      state: {running: {startedAt: *then}}
      image: registry.example/shop/APP:4.18.2
      imageID: registry.example/shop/APP@sha256:9e107d9d372bb6826bd81d3542a419d6e4d909c290d0fb1ca068ffaddf22cbd0
      containerID: containerd://4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945
    - name: proxy
      ready: true
      state: {running: {startedAt: *then}}
      image: registry.example/mesh/proxy:1.31.0
      imageID: registry.example/mesh/proxy@sha256:2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae
      containerID: containerd://fcde2b2edba56bf408601fb721fe9b5c338d10ee429ea04fae5511b68fbf8fb9
