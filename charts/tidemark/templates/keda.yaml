{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- if gt ($keda.minReplicaCount | int) ($keda.maxReplicaCount | int) }}
  {{- fail "keda.minReplicaCount is above keda.maxReplicaCount" }}
{{- end }}
{{- $topology := include "tidemark.topology" . | fromJson }}
{{- $kafka := include "tidemark.kafka" . | fromJson }}
{{- $sasl := $kafka.sasl }}

{{- /* KEDA runs in another namespace, where a Service's short name means nothing. */}}
{{- $brokers := list }}
{{- range splitList "," $kafka.brokers }}
  {{- $address := regexReplaceAll `^.*://` (trim .) "" }}
  {{- $address = ternary $address (print $address ":9092") (regexMatch `:\d+$` $address) }}
  {{- /* A StatefulSet's pod is POD-0.SERVICE. Any other name with a dot has its namespace or its domain. */}}
  {{- $full := printf "${1}.%s.svc.%s:" $.Release.Namespace ($.Values.clusterDomain | default "cluster.local") }}
  {{- $brokers = append $brokers (regexReplaceAll `^([\w-]+|[\w-]+-\d+\.[\w-]*(?:headless|brokers)):` $address $full) }}
{{- end }}
{{- /* With no topic named, KEDA sums the lag of all the group's topics: sources and internal ones. */}}
{{- $trigger := dict "bootstrapServers" (join "," $brokers) "offsetResetPolicy" "earliest"
  "consumerGroup" (include "tidemark.known" $topology.application) "lagThreshold" $keda.lagThreshold }}

{{- /* The pods' own access. KEDA takes even the plain parts of it only from Secrets, and each in one place alone. */}}
{{- $plain := dict }}
{{- $secrets := dict }}
{{- if not $keda.authenticationRef }}
  {{- if $kafka.tls.enabled }}{{ $_ := set $plain "tls" "enable" }}{{ end }}
  {{- $files := include "tidemark.secretFiles" . | fromJson }}
  {{- range list "ca" "cert" "key" }}
    {{- if hasKey $files (print "kafka-" .) }}{{ $_ := set $secrets . (get $files (print "kafka-" .)) }}{{ end }}
  {{- end }}
  {{- $modes := dict "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" }}
  {{- if $sasl.oauth.tokenEndpoint }}
    {{- $_ := set $modes "OAUTHBEARER" "oauthbearer" }}
    {{- $_ := set $plain "oauthTokenEndpointUri" $sasl.oauth.tokenEndpoint }}
    {{- with $sasl.oauth.scope }}{{ $_ := set $plain "scopes" (replace " " "," .) }}{{ end }}
  {{- end }}
  {{- with get $modes $sasl.mechanism }}
    {{- $_ := merge $plain (dict "sasl" . "username" $sasl.username) }}
    {{- $_ := set $secrets "password" (dict "secret" $sasl.password.existingSecret "key" $sasl.password.key) }}
  {{- end }}
  {{- if eq $sasl.mechanism "AWS_MSK_IAM" }}
    {{- $_ := merge $plain (dict "sasl" "oauthbearer" "saslTokenProvider" "aws_msk_iam") }}
    {{- $named := regexFind `[a-z0-9-]+\.amazonaws\.com` $kafka.brokers | trimSuffix ".amazonaws.com" }}
    {{- with ($sasl.aws).region | default $named }}{{ $_ := set $trigger "awsRegion" . }}{{ end }}
  {{- end }}
  {{- range keys $keda.metadata }}{{ $_ := unset $plain . }}{{ end }}
  {{- range keys $plain }}
    {{- $_ := set $secrets . (dict "secret" (printf "%s-keda" (include "tidemark.fullname" $)) "key" .) }}
  {{- end }}
{{- end }}
{{- with $plain }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "tidemark.metadataOf" (list $ "keda") | nindent 2 }}
stringData:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $secrets }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "tidemark.metadata" $ | nindent 2 }}
spec:
  {{- if eq $sasl.mechanism "AWS_MSK_IAM" }}
  podIdentity: {provider: aws, identityOwner: workload}
  {{- end }}
  secretTargetRef:
    {{- range $parameter, $source := . }}
    - {parameter: {{ $parameter }}, name: {{ $source.secret | quote }}, key: {{ $source.key | quote }}}
    {{- end }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "tidemark.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "tidemark.fullname" . }}}
  minReplicaCount: {{ $keda.minReplicaCount | int }}
  maxReplicaCount: {{ $keda.maxReplicaCount | int }}
  triggers:
    - type: kafka
      metadata:
        {{- range $name, $value := mergeOverwrite $trigger $keda.metadata }}
        {{ $name }}: {{ include "tidemark.text" $value | quote }}
        {{- end }}
      {{- with $keda.authenticationRef | default (ternary "" (include "tidemark.fullname" .) (empty $secrets)) }}
      authenticationRef: {name: {{ . | quote }}}
      {{- end }}
{{- end }}
