{{- $app := include "lease-reaper.app" . | fromYaml }}
{{ include "keelson.serviceAccount" (list $ $app) }}
---
{{ include "keelson.role" (list $ $app $app.name "") }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, delete]}
  # Optional. It counts the GPUs that pods hold, and finds live leases that have no pod.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
{{ include "keelson.role" (list $ $app $app.name .Values.manifestNamespace) }}
  - {apiGroups: [akash.network], resources: [manifests, providerhosts, providerleasedips], verbs: [get, list, delete]}
