{{/* What the chart reads from the topology. */}}

{{/*
The topology as JSON, with ${VAR} and ${VAR:-default} expanded from the plain values in extraEnv. A variable
that only the pod can know becomes a@unknown, which is no name.
*/}}
{{- define "tidemark.topology" -}}
{{- $text := .Values.topology -}}
{{- $env := dict -}}
{{- range .Values.extraEnv -}}
  {{- $_ := set $env .name (ternary "a@unknown" (.value | default "") (hasKey . "valueFrom")) -}}
{{- end -}}
{{- range regexFindAll `\$\{\w+(:-[^}\n]*)?\}` $text -1 -}}
  {{- $parts := regexSplit ":-" (trimPrefix "${" . | trimSuffix "}") 2 -}}
  {{- $unset := ternary (last $parts) "a@unknown" (and (eq (len $parts) 2) (empty $.Values.extraEnvFrom)) -}}
  {{- $text = replace . (get $env (first $parts) | default $unset) $text -}}
{{- end -}}
{{- $topology := fromYaml $text -}}
{{- with $topology.Error }}{{ fail (printf "the value topology is not YAML: %s" .) }}{{ end -}}
{{- if not $topology.application -}}
  {{- fail "the value topology names no application. Pass the file's text: --set-file topology=FILE" -}}
{{- end -}}
{{- toJson $topology -}}
{{- end -}}

{{/* A name or a number from the topology that a resource must spell out. */}}
{{- define "tidemark.known" -}}
{{- $text := include "tidemark.text" . -}}
{{- if contains "@unknown" $text -}}
  {{- fail "KEDA and Strimzi need the topology's names and topic settings: give each ${VARIABLE} in them a plain value in extraEnv" -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{/* The sinks' topics and the dead-letter topic, as a JSON list. */}}
{{- define "tidemark.outputTopics" -}}
{{- $topics := list (include "tidemark.known" .dead_letter) -}}
{{- range .sinks }}{{ $topics = append $topics (include "tidemark.known" .topic) }}{{ end -}}
{{- $topics | uniq | sortAlpha | toJson -}}
{{- end -}}

{{/* The topics that a source names, as a JSON list. A pattern names none. */}}
{{- define "tidemark.sourceTopics" -}}
{{- $topics := list -}}
{{- range ternary .topics (compact (list .topic)) (kindIs "slice" .topics) }}{{ $topics = append $topics (include "tidemark.known" .) }}{{ end -}}
{{- toJson $topics -}}
{{- end -}}
