{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $roles := ternary (dict "web" $policy.webFrom "worker" $policy.workerFrom) dict .Values.server.enabled }}
{{- if .Values.runners.enabled }}{{ $_ := set $roles "runner" list }}{{ end }}
{{- if and .Values.server.enabled .Values.jobs.pools }}{{ $_ := set $roles "job" list }}{{ end }}
{{- range $role, $peers := $roles }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "terrace.name" $ }}-{{ $role }}
  namespace: {{ ternary (include "terrace.jobsNamespace" $) $.Release.Namespace (eq $role "job") }}
  labels: {{- include "terrace.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "terrace.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  policyTypes: [Ingress, Egress]
  {{- if or $peers (eq $role "web") }}
  ingress:
    - ports:
        - { port: http, protocol: TCP }
      {{- with $peers }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- end }}
  egress:
    # To any address, because a node's own DNS cache is often link-local.
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
    # Not every network plugin counts pods, such as the database's or the ingress's, as part of an ipBlock.
    - to:
        - namespaceSelector: {}
      ports:
        {{- if has $role (list "web" "worker") }}
        - { port: 5432, protocol: TCP }
        {{- else }}
        - { port: 443, protocol: TCP }
        - { port: 8443, protocol: TCP }
        {{- end }}
    - to:
        - ipBlock: { cidr: 0.0.0.0/0, except: {{ toJson $policy.deniedEgress.ipv4 }} }
        - ipBlock: { cidr: "::/0", except: {{ toJson $policy.deniedEgress.ipv6 }} }
    {{- with $policy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
