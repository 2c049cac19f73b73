cloudsSecret: octavia-operator # your Secret with the key clouds.yaml
cloud: ""           # required: the entry in clouds.yaml
clusterName: ""     # required: a name that no other cluster in the project has
subnet: ""          # required: for the load balancers' own addresses
externalNetwork: "" # for floating IPs; without it, none is created

replicas: 2
shards: false # true lets every replica work, up to 16
resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 512Mi}

# The rest is the same in every chart. "make manifests" copies it from examples/internal/chart.

image:
  repository: "" # required: where "make push" put the image
  tag: ""        # required, unless digest is set
  digest: ""
  pullPolicy: "" # by default, Kubernetes' own
imagePullSecrets: []

# A standby leads as soon as the leader's container has exited. It needs get and watch on
# the Pods of the release's namespace.
crashTakeover: true

# Further flags and variables for the program. Its --help lists them.
extraArgs: []
env: []
envFrom: []

podDisruptionBudget: true # one replica at a time
affinity: {}              # merged over a preference for separate nodes
nodeSelector: {}
tolerations: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}

# These need the Prometheus operator.
monitoring:
  podMonitor: false
  alerts: false
  selector: "" # picks this release's series if you scrape them yourself, such as job="floater"
  labels: {}   # what your Prometheus selects monitors and rules by
