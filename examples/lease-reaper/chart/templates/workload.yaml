{{- $app := include "lease-reaper.app" . | fromYaml }}
{{- if not .Values.envFrom }}
  {{- $_ := required "set provider to the provider's akash1... address" .Values.provider }}
  {{- $_ := required "set node to the URL of an Akash node's RPC API" .Values.node }}
{{- end }}
{{- if .Values.schedule }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "keelson.metadata" (list $ $app) | nindent 2 }}
spec:
  schedule: {{ quote .Values.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # Each retry would get its own --max-deletions.
      activeDeadlineSeconds: 1800
      template:
        metadata:
          {{- include "keelson.podMetadata" (list $ $app) | nindent 10 }}
        spec:
          {{- include "keelson.podSpec" (list $ $app) | nindent 10 }}
{{- else }}
{{ include "keelson.electionRole" (list $ $app) }}
---
{{ include "keelson.replicas" (list $ $app) }}
{{- end }}
