{{/* What is particular to this program. _keelson.tpl describes the fields. */}}
{{- define "ip-operator.app" }}
# The provider, and the Service of Akash's chart, know the operator by these names.
name: operator-ip
selector:
  app.kubernetes.io/name: ip
  app.kubernetes.io/instance: ip-service
  app.kubernetes.io/component: operator
  app.kubernetes.io/part-of: provider
lease: ip-operator
electionRole: keelson-ip-operator
metricsPort: 9090
envPrefix: AP
settings:
  PROVIDER: {{ quote .Values.provider }}
  METAL_LB_POOL: {{ quote .Values.pool }}
  {{- if ne .Values.manifestNamespace "lease" }}
  K8S_MANIFEST_NS: {{ quote .Values.manifestNamespace }}
  {{- end }}
  {{- if ne .Values.metalLBNamespace "metallb-system" }}
  METAL_LB_NAMESPACE: {{ quote .Values.metalLBNamespace }}
  {{- end }}
container:
  args: [--max-closed=10m]
  ports:
    - {name: rest, containerPort: 8080}
  livenessProbe: {periodSeconds: 20}
{{- end }}
