{{- $app := include "ip-operator.app" . | fromYaml }}
{{- include "keelson.monitoring" (list $ $app) }}
