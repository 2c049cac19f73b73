apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
configMapGenerator:
  - name: lease-reaper-settings
    namespace: akash-services
    envs: [settings.env]
