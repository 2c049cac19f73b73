{{/* What is particular to this program. _keelson.tpl describes the fields. */}}
{{- define "lease-reaper.app" }}
{{- $name := include "keelson.name" . }}
name: {{ quote $name }}
electionRole: {{ printf "%s-election" $name | quote }}
envPrefix: LEASE_REAPER
settings:
  PROVIDER: {{ quote .Values.provider }}
  NODE: {{ quote .Values.node }}
  CHAIN_ID: {{ quote .Values.chainID }}
  {{- if kindIs "bool" .Values.apply }}{{/* Even false is set, so that no envFrom can turn it on unseen. */}}
  APPLY: {{ quote .Values.apply }}
  {{- end }}
  {{- if ne .Values.manifestNamespace "lease" }}
  MANIFEST_NAMESPACE: {{ quote .Values.manifestNamespace }}
  {{- end }}
{{- if .Values.schedule }}
container:
  args: [--once]
pod:
  restartPolicy: Never
  affinity: {{ toJson .Values.affinity }}
{{- end }}
{{- end }}
