apiVersion: v1
kind: Namespace
metadata:
  name: octavia-operator
  labels:
    pod-security.kubernetes.io/enforce: restricted
