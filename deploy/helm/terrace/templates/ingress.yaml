{{- if and .Values.server.enabled .Values.ingress.enabled }}
{{- $host := (urlParse .Values.publicUrl).hostname }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "terrace.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "terrace.labels" . | nindent 4 }}
  {{- /* By itself, ingress-nginx passes 1 MiB. GitHub's webhooks have up to 25 MB, and runners send whole states. */}}
  {{- $limit := ternary "544m" "25m" (hasKey (include "terrace.config" . | fromYaml) "pools") }}
  {{- $defaults := dict "nginx.ingress.kubernetes.io/proxy-body-size" $limit }}
  annotations: {{- toYaml (merge (deepCopy .Values.ingress.annotations) $defaults) | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "terrace.name" . }}
                port: { name: http }
{{- end }}
