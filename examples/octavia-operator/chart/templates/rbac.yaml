{{- $app := include "octavia-operator.app" . | fromYaml }}
{{ include "keelson.serviceAccount" (list $ $app) }}
---
{{ include "keelson.role" (list $ $app $app.name "") }}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [services/status], verbs: [update]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
{{ include "keelson.electionRole" (list $ $app) }}
