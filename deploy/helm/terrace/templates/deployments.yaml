{{- if .Values.server.enabled }}
{{- $secret := required "existingSecret must name a Secret with DATABASE_URL and TERRACE_ENCRYPTION_KEY" .Values.existingSecret }}
{{- $config := include "terrace.config" . }}
{{- range $role := list "web" "worker" }}
{{- $own := index $.Values $role }}
{{- $worker := eq $role "worker" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "terrace.name" $ }}-{{ $role }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "terrace.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
spec:
  {{- if not (and $worker (include "terrace.autoscaled" $)) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "terrace.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels:
        {{- include "terrace.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
      annotations:
        # Terrace reads its file at start, so a new one needs new pods.
        checksum/config: {{ $config | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "4680"
        {{- if $worker }}
        # The node autoscaler would cut the grace period short.
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        {{- end }}
        {{- with $own.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "terrace.name" $ }}
      # Only workers make Jobs. Their runs cannot read the token.
      automountServiceAccountToken: {{ and $worker (not (empty $.Values.jobs.pools)) }}
      # A Service named terrace would otherwise set variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $own.terminationGracePeriodSeconds | default 30 | int }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with $own.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $own.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext: {{- include "terrace.podSecurity" . | nindent 8 }}
      containers:
        - name: terrace
          image: {{ include "terrace.image" $ }}
          args: [serve, --role, {{ $role }}]
          envFrom:
            - secretRef:
                name: {{ quote $secret }}
            {{- with $own.credentialsSecret }}
            - secretRef:
                name: {{ quote . }}
            {{- end }}
          env:
            {{- /* Named once more, so that a pod does not start without them and make a key of its own. */}}
            {{- range list "DATABASE_URL" "TERRACE_ENCRYPTION_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: { name: {{ quote $secret }}, key: {{ . }} }
            {{- end }}
            - name: TERRACE_PUBLIC_URL
              value: {{ required "publicUrl must be the address at which GitHub reaches Terrace" $.Values.publicUrl | quote }}
            # Below the volume's root, which is not this user's to make private.
            - name: TERRACE_DATA_DIR
              value: /var/lib/terrace/data
            {{- if $worker }}
            - name: TERRACE_CONCURRENCY
              value: {{ quote $own.concurrency }}
            {{- end }}
            {{- if $config }}
            - name: TERRACE_CONFIG
              value: /run/terrace/config.yml
            {{- end }}
            {{- range $name, $value := $.Values.env }}
            - name: {{ quote $name }}
              value: {{ quote $value }}
            {{- end }}
          ports:
            - name: http
              containerPort: 4680
          # The first start of a new version migrates the database.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          # Patient, and blind to the database: a restart does not bring that back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          # Blind to the config. A pod with changed rules takes work only once the old pods are gone, and the rollout
          # removes those only once the new ones pass this probe. Meanwhile a new pod can store webhooks.
          readinessProbe:
            httpGet: { path: /healthz/database, port: http }
            timeoutSeconds: 5
          {{- if not $worker }}
          # Keeps answering until the Service has stopped sending webhooks here.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          {{- end }}
          resources: {{- toYaml $own.resources | nindent 12 }}
          securityContext: {{- include "terrace.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - { name: cache, mountPath: /var/lib/terrace }
            - { name: tmp, mountPath: /tmp }
            {{- if $config }}
            # Not under /etc, which runs may read.
            - { name: config, mountPath: /run/terrace, readOnly: true }
            {{- end }}
            {{- with $own.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        {{- if $config }}
        - name: config
          configMap:
            name: {{ include "terrace.name" $ }}
        {{- end }}
        {{- with $own.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
