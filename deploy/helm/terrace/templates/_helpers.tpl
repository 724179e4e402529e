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
{{- if and .Values.server.enabled .Values.autoscaling.prometheusUrl (.Capabilities.APIVersions.Has "keda.sh/v1alpha1") }}yes{{ end -}}
{{- end -}}

{{- define "terrace.image" -}}
{{- printf "%s:%s" (required "image.repository must name the image" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion | toString) | quote -}}
{{- end -}}

{{/* With the next one, what the `restricted` pod security standard asks for. */}}
{{- define "terrace.podSecurity" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
fsGroup: 10001
fsGroupChangePolicy: OnRootMismatch
seccompProfile:
  type: RuntimeDefault
{{- end -}}

{{- define "terrace.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end -}}

{{- define "terrace.jobsNamespace" -}}
{{- .Values.jobs.namespace | default .Release.Namespace -}}
{{- end -}}

{{/* The pod of a runner. Takes the chart's `root`, the runner's `own` values, its `component`, and its `cache` volume. */}}
{{- define "terrace.runnerPod" -}}
metadata:
  labels:
    {{- include "terrace.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
    {{- with .own.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations:
    # The node autoscaler would cut the grace period short.
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    {{- with .own.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ int .own.terminationGracePeriodSeconds }}
  {{- with .root.Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with .own.nodeSelector }}
  nodeSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .own.tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  securityContext: {{- include "terrace.podSecurity" . | nindent 4 }}
  containers:
    - name: terrace
      image: {{ include "terrace.image" .root }}
      args: [runner]
      {{- with .own.credentialsSecret }}
      envFrom:
        - secretRef:
            name: {{ quote . }}
      {{- end }}
      env:
        - name: TERRACE_DATA_DIR
          value: /var/lib/terrace
        {{- range $name, $value := .own.env }}
        - name: {{ quote $name }}
          value: {{ quote $value }}
        {{- end }}
      resources: {{- toYaml .own.resources | nindent 8 }}
      securityContext: {{- include "terrace.containerSecurity" . | nindent 8 }}
      volumeMounts:
        - { name: data, mountPath: /var/lib/terrace }
        - { name: cache, mountPath: /var/lib/terrace/cache }
        - { name: tmp, mountPath: /tmp }
        {{- with .own.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - { name: data, emptyDir: {} }
    - {{ merge (dict "name" "cache") .cache | toJson }}
    - { name: tmp, emptyDir: {} }
    {{- with .own.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}

{{/* TERRACE_CONFIG: the value `config`, with a pool after its own for each of `jobs.pools`. Empty if there is neither. */}}
{{- define "terrace.config" -}}
{{- $config := deepCopy .Values.config }}
{{- range $pool := .Values.jobs.pools }}
{{- $own := mergeOverwrite (deepCopy $.Values.jobs.defaults) (deepCopy $pool) }}
{{- $name := printf "%s-%s" (include "terrace.name" $) (required "each of jobs.pools needs a name" $pool.name) }}
{{- $cache := dict "persistentVolumeClaim" (dict "claimName" ($own.cache.existingClaim | default $name)) }}
{{- $pod := include "terrace.runnerPod" (dict "root" $ "own" $own "component" "job" "cache" $cache) | fromYaml }}
{{- $accounts := dict "plan" (printf "%s-plan" $name) "apply" (printf "%s-apply" $name) }}
{{- $kubernetes := dict "namespace" (include "terrace.jobsNamespace" $) "service_accounts" $accounts "pod_template" $pod }}
{{- with $.Values.jobs.url }}{{ $_ := set $kubernetes "url" . }}{{ end }}
{{- $entry := set (pick $pool "name" "repos" "match" "phases") "kubernetes" $kubernetes }}
{{- $_ := set $config "pools" (append ($config.pools | default list) $entry) }}
{{- end }}
{{- with $config }}{{ toYaml . }}{{ end }}
{{- end -}}
