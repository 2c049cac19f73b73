{{- $app := include "ip-operator.app" . | fromYaml }}
{{ include "keelson.serviceAccount" (list $ $app) }}
---
{{ include "keelson.role" (list $ $app "keelson-ip-operator" "") }}
  # Each lease has a namespace of its own.
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
{{ include "keelson.role" (list $ $app (ternary "keelson-ip-operator-claims" "keelson-ip-operator" (has .Values.manifestNamespace (list .Release.Namespace .Values.metalLBNamespace))) .Values.manifestNamespace) }}
  # What the provider asks for, and Events about it.
  - {apiGroups: [akash.network], resources: [providerleasedips], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
{{ include "keelson.role" (list $ $app (ternary "keelson-ip-operator-pools" "keelson-ip-operator" (eq .Values.metalLBNamespace .Release.Namespace)) .Values.metalLBNamespace) }}
  # Counting addresses without MetalLB's metrics.
  - {apiGroups: [metallb.io], resources: [ipaddresspools], verbs: [get]}
---
{{ include "keelson.electionRole" (list $ $app) }}
