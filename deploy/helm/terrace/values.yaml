image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullSecrets: []

server:
  # False installs only `runners`, as in another cluster. The values from here to `worker` are then not needed.
  enabled: true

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
    # Runners send saved plans and states through these pods.
    limits: { memory: 2Gi }
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  # For a private CA, for example.
  volumes: []
  volumeMounts: []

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

# Pools whose runs each get a Kubernetes Job. They come after any `pools` in `config`. See docs/runners.md.
jobs:
  # Such as { name: prod, repos: acme/*, match: prod, phases: [apply] }. An entry may also set any key of `defaults`.
  pools: []
  # The release's namespace if empty. Another one has to exist already.
  namespace: ""
  # The https:// address at which the Jobs reach Terrace. publicUrl if empty.
  url: ""
  defaults:
    # Each pool gets one service account for plans and one for applies, to which workload identity can give a role each.
    serviceAccountAnnotations: { plan: {}, apply: {} }
    # A Secret with keys such as TERRACE_PLAN_ENV_AWS_ACCESS_KEY_ID and TERRACE_APPLY_ENV_AWS_ACCESS_KEY_ID.
    credentialsSecret: ""
    # Further settings of the runner, such as TERRACE_PASS_ENV.
    env: {}
    # The volume on which a pool's Jobs share providers and engines. ReadWriteOnce keeps all of them on one node.
    cache: { size: 20Gi, accessMode: ReadWriteMany, storageClass: "", existingClaim: "" }
    terminationGracePeriodSeconds: 3900
    resources:
      requests: { cpu: 500m, memory: 2Gi }
      limits: { memory: 2Gi }
    podLabels: {}
    podAnnotations: {}
    nodeSelector: {}
    tolerations: []
    volumes: []
    volumeMounts: []

# Runners that stay up, and take the runs of a pool that has a token. The other keys are as under `worker` and `jobs`.
runners:
  enabled: false
  # The https:// address of the Terrace server. publicUrl if empty.
  url: ""
  # Required: a Secret whose key TERRACE_RUNNER_TOKEN holds the pool's token.
  tokenSecret: ""
  credentialsSecret: ""
  serviceAccountAnnotations: {}
  env: {}
  replicas: 2
  concurrency: 4
  terminationGracePeriodSeconds: 3900
  resources:
    requests: { cpu: "1", memory: 4Gi }
    limits: { memory: 4Gi }
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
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
