{{- $app := include "hcloud-floater.app" . | fromYaml }}
{{ include "keelson.replicas" (list $ $app) }}
