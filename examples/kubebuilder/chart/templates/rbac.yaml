{{- $app := include "kubebuilder.app" . | fromYaml }}
{{ include "keelson.serviceAccount" (list $ $app) }}
---
{{ include "keelson.role" (list $ $app "keelson-example" "") }}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, update]}
---
{{ include "keelson.electionRole" (list $ $app) }}
