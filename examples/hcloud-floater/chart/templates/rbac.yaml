{{- $app := include "hcloud-floater.app" . | fromYaml }}
{{ include "keelson.serviceAccount" (list $ $app) }}
---
{{ include "keelson.role" (list $ $app $app.name "") }}
  - {apiGroups: [""], resources: [services, pods], verbs: [list, watch]}
  # It works without each of these. The README says what is lost.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [metallb.io], resources: [servicel2statuses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
{{ include "keelson.electionRole" (list $ $app) }}
