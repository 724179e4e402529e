image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullSecrets: []

# Required: the address at which GitHub and browsers reach Terrace.
publicUrl: ""

# Required: a Secret with DATABASE_URL and TERRACE_ENCRYPTION_KEY. Each of its keys becomes a variable, so it may also
# hold the App's settings, and the values that `config` names as ${NAME}.
existingSecret: ""

# Further settings that are no secret, such as TERRACE_REPOS.
env: {}

# The platform team's file (TERRACE_CONFIG).
config: {}

web:
  replicas: 2
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 512Mi }
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

worker:
  # A Secret that only the workers get, with the credentials of runs: keys such as TERRACE_PLAN_ENV_AWS_ACCESS_KEY_ID,
  # which should only read, and TERRACE_APPLY_ENV_AWS_ACCESS_KEY_ID.
  credentialsSecret: ""
  # Unless KEDA scales them.
  replicas: 2
  # Runs at once on each. A plan with a large provider takes about 700 MB.
  concurrency: 4
  # Longer than the longest `timeout` rule, so that an apply is never killed.
  terminationGracePeriodSeconds: 3900
  resources:
    requests: { cpu: "1", memory: 4Gi }
    limits: { memory: 4Gi }
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  # For a provider mirror or a private CA, for example.
  volumes: []
  volumeMounts: []

serviceAccount:
  annotations: {}

ingress:
  enabled: false
  className: ""
  annotations: {}
  # The Secret with the certificate for publicUrl's host.
  tlsSecret: ""

networkPolicy:
  enabled: true
  # The peers that may reach the web pods, such as the ingress controller. Empty means all.
  webFrom: []
  # The peers that may read the workers' metrics. Empty means none.
  workerFrom: []
  # Pods reach every address but these. Link-local ones would give code under review the node's cloud credentials.
  deniedEgress:
    ipv4: [169.254.0.0/16]
    ipv6: ["fe80::/10", "fd00:ec2::/32"]
  # Further egress rules. Some network plugins need them for anything in the cluster but DNS and port 5432.
  extraEgress: []

# Takes effect where the cluster has KEDA and prometheusUrl is set. Otherwise worker.replicas holds.
autoscaling:
  # A Prometheus that scrapes the web pods.
  prometheusUrl: ""
  # Every web pod reports the same queue, hence max. By default: of this namespace's terrace_queue_depth.
  query: ""
  minReplicas: 1
  maxReplicas: 10
