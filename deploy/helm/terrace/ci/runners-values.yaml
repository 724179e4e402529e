image:
  repository: registry.example.com/terrace
server:
  enabled: false
runners:
  enabled: true
  url: https://terrace.example.com
  tokenSecret: terrace-pool
