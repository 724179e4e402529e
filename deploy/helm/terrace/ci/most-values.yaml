image:
  repository: registry.example.com/terrace
  tag: "1.2"
  pullSecrets: [registry]
publicUrl: https://terrace.example.com:8443
existingSecret: terrace
env:
  TERRACE_REPOS: acme/*
  TERRACE_LEASE_SECONDS: 45
config:
  rules:
    - { repos: acme/*, match: prod, approvals: 2 }
worker:
  credentialsSecret: terrace-runs
  podAnnotations: { team: platform }
  nodeSelector: { pool: terrace }
  tolerations: [{ key: terrace, operator: Exists }]
  volumes: [{ name: mirror, persistentVolumeClaim: { claimName: mirror } }]
  volumeMounts: [{ name: mirror, mountPath: /mirror, readOnly: true }]
serviceAccount:
  annotations: { team: platform }
ingress:
  enabled: true
  className: traefik
  annotations: { team: platform }
  tlsSecret: terrace-tls
networkPolicy:
  webFrom: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: ingress } } }]
  workerFrom: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } } }]
  extraEgress: [{ to: [{ podSelector: { matchLabels: { app: vault } } }] }]
autoscaling:
  prometheusUrl: http://prometheus.monitoring:9090
jobs:
  pools:
    - name: prod
      match: prod
      phases: [apply]
      credentialsSecret: terrace-prod
      serviceAccountAnnotations: { apply: { team: platform } }
