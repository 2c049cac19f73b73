apiVersion: v1
kind: Namespace
metadata:
  name: hcloud-floater
  labels:
    pod-security.kubernetes.io/enforce: restricted
