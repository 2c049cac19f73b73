{{- $app := include "kubebuilder.app" . | fromYaml }}
{{ include "keelson.replicas" (list $ $app) }}
