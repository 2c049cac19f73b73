{{/* What is particular to this program. _keelson.tpl describes the fields. */}}
{{- define "octavia-operator.app" }}
name: {{ include "keelson.name" . | quote }}
envPrefix: OCTAVIA_OPERATOR
settings:
  OS_CLOUD: {{ quote .Values.cloud }}
  CLUSTER_NAME: {{ quote .Values.clusterName }}
  SUBNET: {{ quote .Values.subnet }}
  EXTERNAL_NETWORK: {{ quote .Values.externalNetwork }}
  SHARDS: {{ .Values.shards }}
container:
  volumeMounts:
    - {name: clouds, mountPath: /etc/openstack, readOnly: true}
  startupProbe: # Nothing is served until it has logged in.
    httpGet: {path: /healthz, port: metrics}
    periodSeconds: 2
    failureThreshold: 150
pod:
  volumes:
    - name: clouds
      secret: {secretName: {{ quote .Values.cloudsSecret }}}
{{- end }}
