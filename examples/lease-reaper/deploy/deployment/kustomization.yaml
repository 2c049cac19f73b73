apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - deployment.yaml
images:
  - name: lease-reaper
    newName: lease-reaper # where you pushed it
    newTag: latest
