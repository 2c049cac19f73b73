{{- $app := include "kubebuilder.app" . | fromYaml }}
{{- include "keelson.monitoring" (list $ $app) }}
