{{- if and .Values.server.enabled .Values.jobs.pools }}
{{- $name := include "terrace.name" . }}
{{- $namespace := include "terrace.jobsNamespace" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-jobs
  namespace: {{ $namespace }}
  labels: {{- include "terrace.labels" . | nindent 4 }}
rules:
  - { apiGroups: [batch], resources: [jobs], verbs: [create, list, delete] }
  # To say why a pod does not start, or has died.
  - { apiGroups: [""], resources: [pods], verbs: [list] }
  # Each Job's token. Kubernetes removes the Secret with its Job.
  - { apiGroups: [""], resources: [secrets], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-jobs
  namespace: {{ $namespace }}
  labels: {{- include "terrace.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-jobs }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }} }
{{- range $pool := .Values.jobs.pools }}
{{- $own := mergeOverwrite (deepCopy $.Values.jobs.defaults) (deepCopy $pool) }}
{{- range $phase := list "plan" "apply" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-{{ $pool.name }}-{{ $phase }}
  namespace: {{ $namespace }}
  labels: {{- include "terrace.labels" $ | nindent 4 }}
  {{- with index $own.serviceAccountAnnotations $phase }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- if not $own.cache.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-{{ $pool.name }}
  namespace: {{ $namespace }}
  labels: {{- include "terrace.labels" $ | nindent 4 }}
spec:
  accessModes: [{{ quote $own.cache.accessMode }}]
  {{- with $own.cache.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote $own.cache.size }} }
{{- end }}
{{- end }}
{{- end }}
