# Keeps an operator's requests for its Lease out of the queue that its other
# requests share. Change the two names and the two namespaces, then apply it.
#
# Kubernetes does this by itself only for service accounts in kube-system.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: my-operator-leader-election
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 250 # before service-accounts (9000), after the control plane's own
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: my-operator
        namespace: my-namespace
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, create, update, watch]
      namespaces: [my-namespace]
