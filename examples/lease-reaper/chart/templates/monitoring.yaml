{{- $app := include "lease-reaper.app" . | fromYaml }}
{{- if and .Values.schedule (or .Values.monitoring.podMonitor .Values.monitoring.alerts) }}
  {{- fail "a CronJob serves no metrics: clear schedule, or turn monitoring off" }}
{{- end }}
{{- include "keelson.monitoring" (list $ $app) }}
