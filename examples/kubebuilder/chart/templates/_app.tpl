{{/* What is particular to this program. _keelson.tpl describes the fields. */}}
{{- define "kubebuilder.app" }}
name: {{ include "keelson.name" . | quote }}
envPrefix: KUBEBUILDER
settings:
  SHARDS: {{ .Values.shards }}
{{- end }}
