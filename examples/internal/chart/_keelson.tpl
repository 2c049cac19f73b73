{{/*
What the charts share. Each template but the first takes (list $ $app), where $app has:

  name       of the workload and its service account
  envPrefix  of the program's variables
  settings   its flags, as variables without that prefix; empty ones are left out
  container  fields of the container
  pod        fields of the Pod's spec
  selector, lease, electionRole, metricsPort  if they differ from the defaults below
*/}}

{{- define "keelson.name" -}}
{{ ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "keelson.selector" -}}
{{ $app := last . }}
{{- $app.selector | default (dict "app.kubernetes.io/name" $app.name) | toYaml }}
{{- end }}

{{- define "keelson.metadata" -}}
name: {{ (last .).name | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "keelson.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "keelson.metadata" . | nindent 2 }}
{{- end }}

{{/* A role and its binding, up to the rules: (list $ $app NAME NAMESPACE). Without a namespace it is a ClusterRole. */}}
{{- define "keelson.role" -}}
{{ $app := index . 1 }}
{{- $metadata := dict "name" (index . 2) }}
{{- $kind := "ClusterRole" }}
{{- with index . 3 }}{{ $kind = "Role" }}{{ $_ := set $metadata "namespace" . }}{{ end -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $app.name }}, namespace: {{ quote (first .).Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
{{- end }}

{{- define "keelson.electionRole" -}}
{{ $root := first . }}{{ $app := last . }}
{{- include "keelson.role" (list $root $app ($app.electionRole | default $app.name) $root.Release.Namespace) }}
  {{- if hasKey $root.Values "shards" }}
  # patch is for shards. It stays when they are turned off, so that the last members can leave.
  {{- end }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $app.lease | default $app.name | quote }}], verbs: [get, create, update, watch{{ if hasKey $root.Values "shards" }}, patch{{ end }}]}
  {{- if $root.Values.crashTakeover }}
  # For crash takeover. The Pods' names are not known beforehand.
  - {apiGroups: [""], resources: [pods], verbs: [get, watch]}
  {{- end }}
{{- end }}

{{- define "keelson.image" -}}
{{ required "set image.repository to where \"make push\" put the image" .repository | trimSuffix "/" }}
{{- if .digest }}@{{ .digest }}{{ else }}:{{ required "set image.tag or image.digest" .tag }}{{ end }}
{{- end }}

{{- define "keelson.podSpec" -}}
{{ $values := (first .).Values }}{{ $app := last . }}
{{- $container := deepCopy ($app.container | default dict) }}
{{- $env := $container.env | default list }}
{{- range $name, $value := $app.settings }}{{ with $value }}
  {{- $env = append $env (dict "name" (printf "%s_%s" $app.envPrefix $name) "value" (toString .)) }}
{{- end }}{{ end }}
{{- $container = mergeOverwrite $container (dict
  "name" $app.name
  "image" (include "keelson.image" $values.image)
  "args" (concat ($container.args | default list) $values.extraArgs)
  "securityContext" (dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")))) }}
{{- range $field, $value := dict "env" (concat $env $values.env) "envFrom" $values.envFrom "resources" $values.resources "imagePullPolicy" $values.image.pullPolicy }}
  {{- with $value }}{{ $_ := set $container $field . }}{{ end }}
{{- end -}}
serviceAccountName: {{ quote $app.name }}
enableServiceLinks: false # A Service's variables could pass for flags.
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
containers:
  {{- toYaml (list $container) | nindent 2 }}
{{- range $field, $value := merge (pick $values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName") ($app.pod | default dict) }}
{{- with $value }}
{{ toYaml (dict $field .) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Replicas that elect a leader: their Lease, their disruption budget and their Deployment. */}}
{{- define "keelson.replicas" -}}
{{ $root := first . }}{{ $values := $root.Values }}{{ $app := deepCopy (last .) }}
{{- $selector := include "keelson.selector" . }}
{{- $port := $app.metricsPort | default 8080 | int }}
{{- $own := $app.container | default dict }}
{{- $env := $own.env | default list }}
{{- with $app.lease | default $app.name }}{{ if ne . $root.Chart.Name }}
  {{- $env = append $env (dict "name" (printf "%s_LEADER_ELECT_NAME" $app.envPrefix) "value" .) }}
{{- end }}{{ end }}
{{- if $values.crashTakeover }}{{/* Unlike a flag, a variable does not stop an older image from starting. */}}
  {{- $env = append $env (dict "name" (printf "%s_LEADER_ELECT_POD" $app.envPrefix) "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name"))) }}
{{- end }}
{{- $_ := set $app "container" (mergeOverwrite (deepCopy $own) (dict
  "args" (concat (list "--leader-elect" (printf "--metrics-address=:%d" $port)) ($own.args | default list))
  "env" $env
  "ports" (append ($own.ports | default list) (dict "name" "metrics" "containerPort" $port))
  "livenessProbe" (dict "httpGet" (dict "path" "/healthz" "port" "metrics") "timeoutSeconds" 5)
  "readinessProbe" (dict "httpGet" (dict "path" "/readyz" "port" "metrics") "timeoutSeconds" 5 "periodSeconds" 2))) -}}
# The replicas fill it in. It is listed so that it goes when they do.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $app.lease | default $app.name | quote }}
  namespace: {{ quote $root.Release.Namespace }}
{{- if $values.podDisruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "keelson.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # A dependency that is down must not block a node's drain.
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "keelson.metadata" . | nindent 2 }}
  labels:
    {{- $selector | nindent 4 }}
spec:
  replicas: {{ int $values.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      {{- include "keelson.podMetadata" . | nindent 6 }}
    spec:
      terminationGracePeriodSeconds: 45 # a drain of 30s, and the release
      affinity:
        {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (fromYaml $selector)) }}
        {{- $apart = dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $apart)) }}
        {{- mergeOverwrite (dict "podAntiAffinity" $apart) $values.affinity | toYaml | nindent 8 }}
      {{- include "keelson.podSpec" (list $root $app) | nindent 6 }}
{{- end }}

{{- define "keelson.podMetadata" -}}
{{ $values := (first .).Values -}}
labels:
  {{- merge (include "keelson.selector" . | fromYaml) $values.podLabels | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* For the Prometheus operator. The rules are those of docs/metrics.md. */}}
{{- define "keelson.monitoring" -}}
{{ $root := first . }}{{ $app := last . }}{{ $monitoring := $root.Values.monitoring }}
{{- $ours := $monitoring.selector | default (printf "job=\"%s/%s\"" $root.Release.Namespace $app.name) }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "keelson.metadata" . | nindent 2 }}
  labels: {{ toJson $monitoring.labels }}
spec:
  selector:
    matchLabels:
      {{- include "keelson.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if $monitoring.alerts }}
{{- if not (or $monitoring.podMonitor $monitoring.selector) }}
  {{- fail "monitoring.alerts needs monitoring.podMonitor, or a monitoring.selector that picks this release's series" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "keelson.metadata" . | nindent 2 }}
  labels: {{ toJson $monitoring.labels }}
spec:
  groups:
    - name: keelson
      rules:
        - alert: NobodyLeads
          expr: {{ printf "sum by (job, name) (leader_election_master_status{%s}) == 0" $ours | quote }}
          for: 2m
        - alert: LeadershipFlaps
          expr: {{ printf "sum by (job, name) (increase(keelson_leader_term_ends_total{%s,cause!=\"stopped\"}[30m])) > 3" $ours | quote }}
        - alert: SlotsUnowned
          expr: {{ printf "sum by (job, name) (keelson_shard_slots{%s}) < 256" $ours | quote }}
          for: 2m
        - alert: LeaderWaits
          expr: {{ printf "keelson_workqueue_waiting{%s} == 1" $ours | quote }}
          for: 1m
        - alert: LeaderStepsDown
          expr: {{ printf "increase(keelson_leader_term_ends_total{%s,cause=\"stepped_down\"}[15m]) > 0" $ours | quote }}
        - alert: DependencyDown
          expr: {{ printf "keelson_barrier_check_passing{%s} == 0" $ours | quote }}
          for: 10m
        - alert: ResyncFails
          expr: {{ printf "increase(keelson_workqueue_resyncs_total{%s,result=\"error\"}[5m]) > 0" $ours | quote }}
          for: 10m
        - alert: KeysKeepFailing
          expr: {{ printf "keelson_workqueue_failing_keys{%s} > 0" $ours | quote }}
          for: 30m
{{- end }}
{{- end }}
