{{- /* Helm runs these before it changes anything, and the release fails if one does. */}}
{{- if dig "preflight" "enabled" true .Values.AsMap }}
{{- $name := printf "%s-preflight" (include "tidemark.fullname" .) }}
{{- $all := "pre-install,pre-upgrade,pre-rollback" }}
{{- $pod := dict "root" . "role" "preflight" "configMap" $name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tidemark.hookMetadata" (list . "preflight" $all "-1") | nindent 2 }}
data:
  {{- include "tidemark.configFiles" . | nindent 2 }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tidemark.hookMetadata" (list . "preflight" $all "-1") | nindent 2 }}
spec:
  {{- include "tidemark.rolePolicy" $pod | nindent 2 }}
{{- end }}

{{- /* Before an install there is no service account yet, and no user of Strimzi's. With no replicas, nothing is to start. */}}
{{- $starts := or .Values.keda.enabled (gt (.Values.replicaCount | int) 0) }}
{{- $plan := list "plan" "--apply" }}
{{- range dig "preflight" "accept" list .Values.AsMap }}{{ $plan = append $plan (printf "--accept=%s" .) }}{{ end }}
{{- $jobs := dict "validate" (dict "hooks" (ternary "pre-install" $all $starts) "args" (list "validate") "offline" true) }}
{{- if $starts }}{{ $_ := set $jobs "plan" (dict "hooks" "pre-upgrade,pre-rollback" "args" $plan) }}{{ end }}
{{- range $command, $job := $jobs }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tidemark.hookMetadata" (list $ $command $job.hooks "0") | nindent 2 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  # A failed one stays for a day, for its log.
  ttlSecondsAfterFinished: 86400
  template:
    {{- include "tidemark.commandPod" (merge $job $pod) | nindent 4 }}
{{- end }}
{{- end }}
