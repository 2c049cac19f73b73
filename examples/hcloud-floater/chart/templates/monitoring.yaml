{{- $app := include "hcloud-floater.app" . | fromYaml }}
{{- include "keelson.monitoring" (list $ $app) }}
