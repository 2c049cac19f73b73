apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# No namespace here: it would also move the Roles in "lease" and "metallb-system".
resources:
  - rbac.yaml
  - operator.yaml
images:
  - name: ip-operator
    newName: ip-operator # your registry's copy
    newTag: latest
