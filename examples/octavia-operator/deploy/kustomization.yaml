apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - operator.yaml
images:
  - name: octavia-operator
    newName: octavia-operator # the image that you built and pushed
    newTag: latest
