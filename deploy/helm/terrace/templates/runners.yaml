{{- if .Values.runners.enabled }}
{{- $own := .Values.runners }}
{{- $url := required "runners.url must be the https:// address of the Terrace server" ($own.url | default .Values.publicUrl) }}
{{- $secret := required "runners.tokenSecret must name a Secret with TERRACE_RUNNER_TOKEN" $own.tokenSecret }}
{{- $pod := include "terrace.runnerPod" (dict "root" . "own" $own "component" "runner" "cache" (dict "emptyDir" dict)) | fromYaml }}
{{- $container := first $pod.spec.containers }}
{{- $token := dict "secretKeyRef" (dict "name" $secret "key" "TERRACE_RUNNER_TOKEN") }}
{{- $_ := set $container "env" (concat $container.env (list
  (dict "name" "TERRACE_URL" "value" $url)
  (dict "name" "TERRACE_RUNNER_TOKEN" "valueFrom" $token)
  (dict "name" "TERRACE_CONCURRENCY" "value" (toString $own.concurrency)))) }}
{{- $_ := set $pod.spec "serviceAccountName" (printf "%s-runner" (include "terrace.name" .)) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $pod.spec.serviceAccountName }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "terrace.labels" . | nindent 4 }}
  {{- with $own.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "terrace.name" . }}-runner
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "terrace.labels" . | nindent 4 }}
    app.kubernetes.io/component: runner
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "terrace.selector" . | nindent 6 }}
      app.kubernetes.io/component: runner
  template: {{- toYaml $pod | nindent 4 }}
{{- end }}
