{{/* What is particular to this program. _keelson.tpl describes the fields. */}}
{{- define "hcloud-floater.app" }}
{{- $name := include "keelson.name" . }}
name: {{ quote $name }}
envPrefix: HCLOUD_IP_FLOATER
container:
  command: [/main]
  args:
    - {{ printf "--hcloud-token-file=/var/run/hcloud/%s" .Values.tokenSecret.key | quote }}
    - {{ printf "--metallb-namespace=%s" .Values.metalLBNamespace | quote }}
    - --log-level=info
  volumeMounts:
    - {name: token, mountPath: /var/run/hcloud, readOnly: true}
pod:
  volumes:
    - name: token
      secret: {secretName: {{ quote .Values.tokenSecret.name }}}
  # The node that fails must not take both replicas with it.
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: DoNotSchedule
      nodeTaintsPolicy: Honor
      matchLabelKeys: [pod-template-hash]
      labelSelector:
        matchLabels: {app.kubernetes.io/name: {{ quote $name }}}
{{- end }}
