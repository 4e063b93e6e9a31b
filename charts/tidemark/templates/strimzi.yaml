{{- $strimzi := .Values.strimzi }}
{{- if or $strimzi.topics.enabled $strimzi.user.enabled }}
{{- $topology := include "tidemark.topology" . | fromJson }}
{{- $application := include "tidemark.known" $topology.application }}
{{- $outputs := include "tidemark.outputTopics" $topology | fromJsonArray }}
{{- $labels := include "tidemark.labels" . | fromYaml }}
{{- $_ := set $labels "strimzi.io/cluster" (required "strimzi.cluster must name your Kafka resource" $strimzi.cluster) }}
{{- $namespace := $strimzi.namespace | default .Release.Namespace }}

{{- if $strimzi.topics.enabled }}
{{- $defaults := $topology.topics | default dict }}
{{- range $topic := $outputs }}
{{- $own := dig "overrides" $topic dict $defaults }}
{{- /* Kafka allows capitals and underscores, and Kubernetes does not. The hash keeps such names apart. */}}
{{- $name := regexReplaceAll "[^a-z0-9]+" (lower $topic) "-" | trunc 180 }}
---
apiVersion: {{ $strimzi.apiVersion }}
kind: KafkaTopic
metadata:
  name: {{ include "tidemark.fullname" $ }}-{{ $name }}-{{ sha256sum $topic | trunc 6 }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
  annotations:
    # Deleting a KafkaTopic deletes its records.
    helm.sh/resource-policy: keep
spec:
  topicName: {{ $topic | quote }}
  partitions: {{ include "tidemark.known" ($topology.partitions | default 12) }}
  {{- with $own.replication | default $defaults.replication }}
  replicas: {{ include "tidemark.known" . }}
  {{- end }}
  {{- $config := mergeOverwrite (dict) ($defaults.config | default dict) ($own.config | default dict) }}
  {{- /* A topic of nothing but digests is compacted, as `run` would create it. */}}
  {{- $onlyDigests := ne $topic $topology.dead_letter }}
  {{- range $topology.sinks }}
    {{- range ternary .inputs (list) (eq (toString .topic) $topic) }}
      {{- $type := dig "processors" (trimSuffix ".digests" .) "type" "" $topology }}
      {{- $onlyDigests = and $onlyDigests (hasSuffix ".digests" .) (eq $type "lanes") }}
    {{- end }}
  {{- end }}
  {{- $retention := include "tidemark.known" (get $config "retention.ms" | default "604800000") }}
  {{- if and $onlyDigests (not (hasKey $config "cleanup.policy")) (not (hasPrefix "-" $retention)) }}
    {{- $config = merge $config (dict "cleanup.policy" "compact" "min.compaction.lag.ms" $retention) }}
  {{- end }}
  {{- with $config }}
  config:
    {{- range $setting, $value := . }}
    {{ $setting }}: {{ include "tidemark.known" $value | quote }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- if $strimzi.user.enabled }}
{{- /* The same rights as `tidemark describe` prints. A test compares the two. */}}
{{- $written := list "Read" "Write" "Describe" "DescribeConfigs" "Create" }}
{{- $rights := dict (print $application "-claims") $written (print $application "-manifest") $written }}
{{- $_ := set $rights (print $application "-in-doubt") $written }}
{{- $prefixes := dict }}
{{- range $topology.sources }}
  {{- range include "tidemark.sourceTopics" . | fromJsonArray }}{{ $_ := set $rights . (list "Read" "Describe") }}{{ end }}
  {{- if kindIs "string" .topics }}
    {{- /* What every name that fits the pattern begins with: its plain characters, but for one that may be absent. */}}
    {{- $start := include "tidemark.known" .topics | trimPrefix "^" | regexFind `^([\w-]|\\\.)*[*?{]?` }}
    {{- $start = regexReplaceAll `([\w-]|\\\.)?[*?{]$` $start "" | replace `\.` "." }}
    {{- if and $start (not (contains "|" .topics)) }}
      {{- $_ := set $prefixes $start (list "Read" "Describe") }}
    {{- else }}
      {{- $_ := set $rights "*" (list "Read" "Describe") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- /* State that is unused, or that was renamed, lies in topics that the file does not name. */}}
{{- if $strimzi.user.operations }}
  {{- $_ := set $prefixes (print $application "-") (append $written "Delete") }}
{{- else if dig "backup" "enabled" false .Values.AsMap }}
  {{- $_ := set $prefixes (print $application "-") (list "Read" "Describe") }}
{{- end }}
{{- /* With tokens, acks that come over HTTP are written to a source of the lanes. */}}
{{- if dig "tokens" "existingSecret" "" .Values.http }}
  {{- range $topology.processors }}
    {{- range ternary .inputs (list) (eq .type "lanes") }}
      {{- with get $topology.sources . }}
        {{- if or (not .types) (has "dev.tidemark.ack.v1" .types) }}
          {{- range include "tidemark.sourceTopics" . | fromJsonArray }}
            {{- $_ := set $rights . (list "Read" "Write" "Describe") }}
          {{- end }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $outputs }}
  {{- $_ := set $rights . $written }}
{{- end }}
{{- /* A program's own type may have any name but route, so every other step is taken to have state. */}}
{{- range $own, $processor := $topology.processors }}
{{- range $name := compact (list $own (ternary $processor.was "" (kindIs "string" $processor.was))) }}
  {{- $stages := ternary (list) (list $name) (eq $processor.type "route") }}
  {{- if eq $processor.type "aggregate" }}
    {{- $stages = append $stages (printf "%s-rows" $name) }}
  {{- end }}
  {{- if eq $processor.type "join" }}
    {{- $stages = concat $stages (list (printf "%s-wait" $name) (printf "%s-left" $name) (printf "%s-right" $name)) }}
  {{- end }}
  {{- range $stages }}
    {{- $_ := set $rights (printf "%s-%s-input" $application .) (append $written "Delete") }}
    {{- $_ := set $rights (printf "%s-%s-changelog" $application .) $written }}
  {{- end }}
{{- end }}
{{- end }}
---
apiVersion: {{ $strimzi.apiVersion }}
kind: KafkaUser
metadata:
  name: {{ include "tidemark.fullname" . }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  authentication: {type: {{ $strimzi.user.authentication }}}
  authorization:
    type: simple
    acls:
      {{- range $topic, $operations := $rights }}
      - resource: {type: topic, name: {{ $topic | quote }}, patternType: literal}
        operations: {{ toJson $operations }}
      {{- end }}
      {{- range $prefix, $operations := $prefixes }}
      - resource: {type: topic, name: {{ $prefix | quote }}, patternType: prefix}
        operations: {{ toJson $operations }}
      {{- end }}
      - resource: {type: group, name: {{ $application | quote }}, patternType: literal}
        operations: [Read{{ if $strimzi.user.operations }}, Delete{{ end }}]
      - resource: {type: transactionalId, name: {{ print $application "-" | quote }}, patternType: prefix}
        operations: [Write]
{{- end }}
{{- end }}
