{{- define "terrace.name" -}}
{{- ternary .Release.Name (printf "%s-terrace" .Release.Name) (contains "terrace" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{- define "terrace.selector" -}}
app.kubernetes.io/name: terrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "terrace.labels" -}}
{{ include "terrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Not empty if KEDA scales the workers. */}}
{{- define "terrace.autoscaled" -}}
{{- if and .Values.autoscaling.prometheusUrl (.Capabilities.APIVersions.Has "keda.sh/v1alpha1") }}yes{{ end -}}
{{- end -}}
