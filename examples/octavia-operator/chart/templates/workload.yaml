{{- $app := include "octavia-operator.app" . | fromYaml }}
{{- if not .Values.envFrom }}
  {{- $_ := required "set cloud to an entry in clouds.yaml" .Values.cloud }}
  {{- $_ := required "set clusterName to a name that no other cluster in the project has" .Values.clusterName }}
  {{- $_ := required "set subnet to the subnet for the load balancers' own addresses" .Values.subnet }}
{{- end }}
{{ include "keelson.replicas" (list $ $app) }}
