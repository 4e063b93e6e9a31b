{{/* What all of the chart's pods share. */}}

{{- define "tidemark.image" -}}
{{- with .Values.image -}}
{{- $tag := printf ":%s" (.tag | default $.Chart.AppVersion) -}}
image: {{ print .repository (ternary $tag (printf "@%s" .digest) (empty .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end -}}
{{- end -}}

{{/* OpenShift gives each namespace its own user ids, and refuses a pod that asks for the image's. */}}
{{- define "tidemark.podSecurityContext" -}}
{{- $context := deepCopy .Values.podSecurityContext -}}
{{- $wanted := dig "openshift" "auto" .Values.AsMap | toString -}}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) -}}
  {{- range list "runAsUser" "runAsGroup" "fsGroup" -}}
    {{- if eq (get $context . | int) 65532 }}{{ $_ := unset $context . }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- toYaml $context -}}
{{- end -}}

{{/* The topology and the schema files, as a ConfigMap's data. */}}
{{- define "tidemark.configFiles" -}}
{{- merge (dict "topology.yaml" .Values.topology) (.Values.schemas | default dict) | toYaml -}}
{{- end -}}

{{/* It takes {root, files}. Whole directories, never a subPath, so that a changed Secret reaches a running pod. */}}
{{- define "tidemark.volumeMounts" -}}
- {name: config, mountPath: /etc/tidemark, readOnly: true}
{{- if .files }}
- {name: secrets, mountPath: /run/secrets/tidemark, readOnly: true}
{{- end }}
{{- with .root.Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* It takes {root, files, configMap}. */}}
{{- define "tidemark.volumes" -}}
- name: config
  projected:
    sources:
      - configMap: {name: {{ .configMap }}}
      {{- with .root.Values.keys.existingSecret }}
      - secret: {name: {{ . | quote }}}
      {{- end }}
{{- if .files }}
- name: secrets
  projected:
    # 0440: the pod reads them through its fsGroup.
    defaultMode: 288
    sources:
      {{- range $file, $source := .files }}
      - secret:
          name: {{ $source.secret | quote }}
          items: [{key: {{ $source.key | quote }}, path: {{ $file }}}]
      {{- end }}
{{- end }}
{{- with .root.Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* The labels that select the pods of one role. No Service selects them. It takes {root, role}. */}}
{{- define "tidemark.roleLabels" -}}
app.kubernetes.io/name: {{ printf "%s-%s" (include "tidemark.name" .root | trunc 52) .role | quote }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- end -}}

{{/*
The template of a pod that runs one command. It takes {root, role, args or command}, and may take configMap, claim,
restartPolicy, and offline for a pod that is given nothing of the servers. It has no signing key and no tokens.
*/}}
{{- define "tidemark.commandPod" -}}
{{- $root := .root -}}
{{- $values := $root.Values -}}
{{- $files := dict -}}
{{- range $file, $source := include "tidemark.secretFiles" $root | fromJson -}}
  {{- if and (not $.offline) (regexMatch "^(kafka|redis)-" $file) }}{{ $_ := set $files $file $source }}{{ end -}}
{{- end -}}
{{- $mounted := dict "root" $root "files" $files "configMap" (.configMap | default (include "tidemark.fullname" $root)) -}}
metadata:
  labels:
    {{- merge (include "tidemark.roleLabels" . | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "checksum/topology" (sha256sum $values.topology)) $values.podAnnotations | toYaml | nindent 4 }}
spec:
  restartPolicy: {{ .restartPolicy | default "Never" }}
  {{- if not .offline }}
  serviceAccountName: {{ include "tidemark.serviceAccountName" $root }}
  {{- end }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  # Every command can be killed at any point.
  terminationGracePeriodSeconds: 1
  securityContext:
    {{- include "tidemark.podSecurityContext" $root | nindent 4 }}
  {{- with concat ($values.initContainers | default list) (ternary list (include "tidemark.sidecars" $root | fromJsonArray) (not (empty .offline))) }}
  initContainers:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: tidemark
      {{- include "tidemark.image" $root | nindent 6 }}
      {{- if .command }}
      command: {{ toJson .command }}
      {{- else }}
      args: {{ concat .args (ternary (include "tidemark.serverArgs" $root | fromJsonArray) list (empty .offline)) | toJson }}
      {{- end }}
      env:
        - {name: TIDEMARK_TOPOLOGY, value: /etc/tidemark/topology.yaml}
        {{- if not .offline }}
        {{- include "tidemark.serverEnv" $root | nindent 8 }}
        {{- end }}
        {{- with $values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.extraEnvFrom }}
      envFrom:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      resources:
        {{- toYaml $values.resources | nindent 8 }}
      securityContext:
        {{- toYaml $values.securityContext | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        {{- include "tidemark.volumeMounts" $mounted | nindent 8 }}
        {{- if .claim }}
        - {name: backups, mountPath: /backups}
        {{- end }}
  volumes:
    {{- include "tidemark.volumes" $mounted | nindent 4 }}
    {{- with .claim }}
    - {name: backups, persistentVolumeClaim: {claimName: {{ . | quote }}}}
    {{- end }}
  {{- range list "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
  {{- if get $values . }}
  {{- pick $values . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end -}}

{{/* As JSON, in Kubernetes' own form: they start before tidemark, stop after it, and let a Job end. */}}
{{- define "tidemark.sidecars" -}}
{{- $all := list -}}
{{- range .Values.sidecars }}{{ $all = append $all (merge (dict "restartPolicy" "Always") .) }}{{ end -}}
{{- if and $all (semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version) -}}
  {{- fail "sidecars need Kubernetes 1.29 or later" -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}
