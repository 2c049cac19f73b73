apiVersion: v1
kind: Namespace
metadata:
  name: keelson-example
  labels:
    pod-security.kubernetes.io/enforce: restricted
