{{/* Names and labels. */}}

{{- define "tidemark.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* At most 52 characters: a StatefulSet adds 11 to make a label value, which may have 63. */}}
{{- define "tidemark.fullname" -}}
{{- $name := include "tidemark.name" . -}}
{{- $derived := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "tidemark.selectorLabels" -}}
app.kubernetes.io/name: {{ include "tidemark.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tidemark.labels" -}}
{{ include "tidemark.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The metadata of a resource that has the release's name. */}}
{{- define "tidemark.metadata" -}}
name: {{ include "tidemark.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tidemark.labels" . | nindent 2 }}
{{- end -}}

{{/* The same with another name. It takes [root, suffix]. */}}
{{- define "tidemark.metadataOf" -}}
name: {{ include "tidemark.fullname" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "tidemark.labels" (first .) | nindent 2 }}
{{- end -}}

{{/* It takes [root, suffix, hooks, weight]. */}}
{{- define "tidemark.hookMetadata" -}}
{{ include "tidemark.metadataOf" (slice . 0 2) }}
annotations:
  helm.sh/hook: {{ index . 2 }}
  helm.sh/hook-weight: {{ index . 3 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed
{{- end -}}

{{- define "tidemark.serviceAccountName" -}}
{{- $default := ternary (include "tidemark.fullname" .) "default" .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default $default -}}
{{- end -}}

{{/* A scalar as text. Helm reads every number as a float, which toString would write as 1e+06. */}}
{{- define "tidemark.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}
