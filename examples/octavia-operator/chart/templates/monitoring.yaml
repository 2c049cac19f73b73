{{- $app := include "octavia-operator.app" . | fromYaml }}
{{- include "keelson.monitoring" (list $ $app) }}
