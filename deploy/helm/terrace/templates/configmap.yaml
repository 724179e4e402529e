{{- if and .Values.server.enabled (include "terrace.config" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "terrace.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "terrace.labels" . | nindent 4 }}
data:
  config.yml: {{ include "terrace.config" . | quote }}
{{- end }}
