{{- $files := include "tidemark.secretFiles" . | fromJson -}}
{{- $topology := include "tidemark.topology" . | fromJson -}}
{{- if and (hasKey $topology "keys") (not .Values.keys.existingSecret) (not .Values.extraVolumeMounts) -}}
  {{- fail "the topology has keys: put its key file in a Secret, and name that in keys.existingSecret" -}}
{{- end -}}
{{- $signingKey := get $files "signing-key" -}}
{{- range $name, $sink := $topology.sinks -}}
  {{- if and (eq (toString $sink.sign) "true") (not $signingKey) (not $.Values.extraVolumeMounts) -}}
    {{- fail (printf "sink %s signs: put its key in a Secret, and name that in signing.key.existingSecret" $name) -}}
  {{- end -}}
{{- end -}}
# A StatefulSet for its stable names: a restarted pod finds its predecessor's transactional ids, and so aborts
# what that one left open. No pod keeps anything on disk.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tidemark.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicaCount | int }}
  {{- end }}
  serviceName: {{ include "tidemark.fullname" . }}-pods
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "tidemark.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tidemark.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/topology: {{ .Values.topology | sha256sum | quote }}
        {{- with .Values.schemas }}
        checksum/schemas: {{ toJson . | sha256sum | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "tidemark.serviceAccountName" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds | int }}
      securityContext:
        {{- include "tidemark.podSecurityContext" . | nindent 8 }}
      {{- with concat (.Values.initContainers | default list) (include "tidemark.sidecars" . | fromJsonArray) }}
      initContainers:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: tidemark
          {{- include "tidemark.image" . | nindent 10 }}
          args:
            - run
            - --listen=0.0.0.0:{{ .Values.http.port | int }}
            - --instance=$(POD_NAME)
            - --grace={{ sub (.Values.terminationGracePeriodSeconds | int) 5 }}s
            - --log-format={{ .Values.logFormat }}
            {{- with .Values.maxTasks }}
            - --max-tasks={{ . | int }}
            {{- end }}
            {{- if $files.token }}
            - --token-file=/run/secrets/tidemark/token
            {{- end }}
            {{- if $files.tokens }}
            - --tokens=/run/secrets/tidemark/tokens
            {{- end }}
            {{- if $signingKey }}
            - --key=/run/secrets/tidemark/signing-key
            - {{ printf "--kid=%s" (required "signing.kid must give the id of the signing key" .Values.signing.kid) | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: TIDEMARK_TOPOLOGY, value: /etc/tidemark/topology.yaml}
            {{- include "tidemark.serverEnv" . | nindent 12 }}
            {{- if .Values.tracing.endpoint }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ .Values.tracing.endpoint | quote }}}
            {{- with .Values.tracing.protocol }}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ . }}}
            {{- end }}
            {{- range $file, $name := dict "otlp-ca" "CERTIFICATE" "otlp-cert" "CLIENT_CERTIFICATE" "otlp-key" "CLIENT_KEY" }}
            {{- if hasKey $files $file }}
            - {name: OTEL_EXPORTER_OTLP_{{ $name }}, value: /run/secrets/tidemark/{{ $file }}}
            {{- end }}
            {{- end }}
            - {name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio}
            - {name: OTEL_TRACES_SAMPLER_ARG, value: {{ .Values.tracing.sampleRatio | quote }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.http.port | int }}}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            {{- merge (dict) (get $.Values $probe) (dict "httpGet" (dict "path" $path "port" "http")) | toYaml | nindent 12 }}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $mounted := dict "root" . "files" $files "configMap" (include "tidemark.fullname" .) }}
          volumeMounts:
            {{- include "tidemark.volumeMounts" $mounted | nindent 12 }}
      volumes:
        {{- include "tidemark.volumes" $mounted | nindent 8 }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "tidemark.selectorLabels" . | nindent 20 }}
      {{- end }}
      {{- range list "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" "topologySpreadConstraints" }}
      {{- if get $.Values . }}
      {{- pick $.Values . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
