{{- $app := include "ip-operator.app" . | fromYaml }}
{{- if not .Values.envFrom }}
  {{- $_ := required "set provider to the provider's akash1... address" .Values.provider }}
{{- end }}
# The provider finds the operator by this Service's name and its port's.
apiVersion: v1
kind: Service
metadata:
  {{- include "keelson.metadata" (list $ $app) | nindent 2 }}
spec:
  selector:
    {{- toYaml $app.selector | nindent 4 }}
  ports:
    - {name: rest, port: 8080}
---
{{ include "keelson.replicas" (list $ $app) }}
