apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hcloud-floater
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
images:
  - name: hcloud-floater
    newName: hcloud-floater # the image that you built and pushed
    newTag: latest
