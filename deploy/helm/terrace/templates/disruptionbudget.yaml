{{- if .Values.server.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "terrace.name" . }}-web
  namespace: {{ .Release.Namespace }}
  labels: {{- include "terrace.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "terrace.selector" . | nindent 6 }}
      app.kubernetes.io/component: web
{{- end }}
