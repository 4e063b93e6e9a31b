{{/* How a pod reaches Kafka and Redis, and the Secrets behind that. */}}

{{/* The value `kafka` as JSON, with what it leaves open taken from the Secrets that Strimzi makes. */}}
{{- define "tidemark.kafka" -}}
{{- $kafka := deepCopy .Values.kafka -}}
{{- $strimzi := .Values.strimzi -}}
{{- $user := include "tidemark.fullname" . -}}
{{- $isNear := eq ($strimzi.namespace | default .Release.Namespace) .Release.Namespace -}}
{{- $isInternal := and $strimzi.cluster (hasPrefix (printf "%s-kafka-bootstrap" $strimzi.cluster) $kafka.brokers) -}}
{{- if and $kafka.tls.enabled $isNear $isInternal (regexMatch `^[^.]+(\.[^.]+(\.svc[^:]*)?)?:\d+$` $kafka.brokers) -}}
  {{- $_ := merge $kafka.tls.ca (dict "existingSecret" (printf "%s-cluster-ca-cert" $strimzi.cluster)) -}}
{{- end -}}
{{- if and $strimzi.user.enabled (eq $strimzi.user.authentication "tls") $kafka.tls.enabled -}}
  {{- $client := merge $kafka.tls.client (dict "existingSecret" (ternary $user "" $isNear)) -}}
  {{- if and (eq $client.existingSecret $user) (eq $client.certKey "tls.crt") $isNear -}}
    {{- $_ := mergeOverwrite $client (dict "certKey" "user.crt" "keyKey" "user.key") -}}
  {{- end -}}
{{- else if and $strimzi.user.enabled (eq $kafka.sasl.mechanism "SCRAM-SHA-512") -}}
  {{- $_ := merge $kafka.sasl (dict "username" $user "password" (dict "existingSecret" $user)) -}}
{{- end -}}
{{- toJson $kafka -}}
{{- end -}}

{{/* JSON: for each file in /run/secrets/tidemark, its Secret and the key in that. */}}
{{- define "tidemark.secretFiles" -}}
{{- $kafka := include "tidemark.kafka" . | fromJson -}}
{{- $otlp := .Values.tracing.tls | default dict -}}
{{- $redis := .Values.redis -}}
{{- $isToken := and (eq $kafka.sasl.mechanism "OAUTHBEARER") (empty $kafka.sasl.oauth.tokenEndpoint) -}}
{{- $all := dict
  "kafka-ca" (list $kafka.tls.ca.existingSecret $kafka.tls.ca.key)
  "kafka-cert" (list $kafka.tls.client.existingSecret $kafka.tls.client.certKey)
  "kafka-key" (list $kafka.tls.client.existingSecret $kafka.tls.client.keyKey)
  "kafka-token" (list (ternary $kafka.sasl.password.existingSecret "" $isToken) $kafka.sasl.password.key)
  "otlp-ca" (list (dig "ca" "existingSecret" "" $otlp) (dig "ca" "key" "ca.crt" $otlp))
  "otlp-cert" (list (dig "client" "existingSecret" "" $otlp) (dig "client" "certKey" "tls.crt" $otlp))
  "otlp-key" (list (dig "client" "existingSecret" "" $otlp) (dig "client" "keyKey" "tls.key" $otlp))
  "redis-ca" (list $redis.tls.ca.existingSecret $redis.tls.ca.key)
  "redis-cert" (list $redis.tls.client.existingSecret $redis.tls.client.certKey)
  "redis-key" (list $redis.tls.client.existingSecret $redis.tls.client.keyKey)
  "redis-password" (list $redis.password.existingSecret $redis.password.key)
  "signing-key" (list (dig "signing" "key" "existingSecret" "" .Values.AsMap) (dig "signing" "key" "key" "seed" .Values.AsMap))
  "tokens" (list (dig "tokens" "existingSecret" "" .Values.http) (dig "tokens" "key" "tokens.yaml" .Values.http))
  "token" (list .Values.http.token.existingSecret .Values.http.token.key) -}}
{{- $files := dict -}}
{{- range $file, $source := $all -}}
  {{- if first $source }}{{ $_ := set $files $file (dict "secret" (first $source) "key" (last $source)) }}{{ end -}}
{{- end -}}
{{- toJson $files -}}
{{- end -}}

{{/* All of it is environment, so that `kubectl exec POD -- tidemark digest …` is let in as `run` is. */}}
{{- define "tidemark.serverEnv" -}}
{{- $files := include "tidemark.secretFiles" . | fromJson -}}
{{- $dir := "/run/secrets/tidemark" -}}
{{- $sasl := (include "tidemark.kafka" . | fromJson).sasl -}}
{{- $tls := .Values.kafka.tls.enabled -}}
{{- $settings := dict -}}
{{- $secretVariable := "" -}}

{{- range $file, $name := dict "kafka-ca" "ca" "kafka-cert" "certificate" "kafka-key" "key" -}}
  {{- if hasKey $files $file -}}
    {{- if not $tls }}{{ fail "kafka.tls names a Secret, but kafka.tls.enabled is false" }}{{ end -}}
    {{- $_ := set $settings (printf "ssl.%s.location" $name) (printf "%s/%s" $dir $file) -}}
  {{- end -}}
{{- end -}}
{{- if eq $sasl.mechanism "AWS_MSK_IAM" -}}
  {{- if not $tls }}{{ fail "AWS_MSK_IAM needs kafka.tls.enabled" }}{{ end -}}
  {{- if $sasl.password.existingSecret }}{{ fail "AWS_MSK_IAM takes no kafka.sasl.password: the pod's role signs in" }}{{ end -}}
  {{- $_ := set $settings "sasl.mechanism" $sasl.mechanism -}}
{{- else if $sasl.mechanism -}}
  {{- $_ := required "SASL needs kafka.sasl.password.existingSecret" $sasl.password.existingSecret -}}
  {{- $_ := set $settings "security.protocol" (ternary "SASL_SSL" "SASL_PLAINTEXT" $tls) -}}
  {{- $_ := set $settings "sasl.mechanism" $sasl.mechanism -}}
  {{- if ne $sasl.mechanism "OAUTHBEARER" -}}
    {{- $_ := set $settings "sasl.username" (required "SASL needs kafka.sasl.username" $sasl.username) -}}
    {{- $secretVariable = "TIDEMARK_KAFKA_SASL_PASSWORD" -}}
  {{- else if $sasl.oauth.tokenEndpoint -}}
    {{- $_ := set $settings "sasl.oauthbearer.method" "oidc" -}}
    {{- $_ := set $settings "sasl.oauthbearer.token.endpoint.url" $sasl.oauth.tokenEndpoint -}}
    {{- $_ := set $settings "sasl.oauthbearer.client.id" (required "OAuth needs kafka.sasl.username" $sasl.username) -}}
    {{- with $sasl.oauth.scope }}{{ $_ := set $settings "sasl.oauthbearer.scope" . }}{{ end -}}
    {{- $secretVariable = "TIDEMARK_KAFKA_SASL_OAUTHBEARER_CLIENT_SECRET" -}}
  {{- end -}}
{{- else if $sasl.password.existingSecret -}}
  {{- fail "kafka.sasl names a Secret, but kafka.sasl.mechanism is empty" -}}
{{- else if $tls -}}
  {{- $_ := set $settings "security.protocol" "SSL" -}}
{{- end -}}
{{- range $name, $value := .Values.kafka.settings }}{{ $_ := set $settings $name $value }}{{ end -}}
{{- if regexMatch `://[^/@]*:.*@` .Values.redis.url -}}
  {{- fail "redis.url holds a password, which every reader of the pod would see: use redis.password.existingSecret" -}}
{{- end -}}

- {name: TIDEMARK_BROKERS, value: {{ .Values.kafka.brokers | quote }}}
- {name: TIDEMARK_REDIS, value: {{ .Values.redis.url | quote }}}
{{- with ($sasl.aws).region }}
- {name: TIDEMARK_MSK_REGION, value: {{ . | quote }}}
{{- end }}
{{- range $name, $value := $settings }}
- {name: TIDEMARK_KAFKA_{{ upper $name | replace "." "_" }}, value: {{ include "tidemark.text" $value | quote }}}
{{- end }}
{{- with $secretVariable }}
- name: {{ . }}
  valueFrom:
    secretKeyRef: {name: {{ $sasl.password.existingSecret | quote }}, key: {{ $sasl.password.key | quote }}}
{{- end }}
{{- range $file := list "kafka-token" "redis-ca" "redis-cert" "redis-key" "redis-password" }}
{{- if hasKey $files $file }}
- {name: TIDEMARK_{{ upper $file | replace "-" "_" }}_FILE, value: {{ $dir }}/{{ $file }}}
{{- end }}
{{- end }}
{{- end -}}

{{/* Those of extraArgs that say how to reach the servers, as a JSON list. */}}
{{- define "tidemark.serverArgs" -}}
{{- $args := list -}}
{{- $isOfServers := false -}}
{{- range .Values.extraArgs -}}
  {{- if hasPrefix "-" . }}{{ $isOfServers = regexMatch `^--(brokers|kafka|msk|redis)` . }}{{ end -}}
  {{- if $isOfServers }}{{ $args = append $args . }}{{ end -}}
{{- end -}}
{{- toJson $args -}}
{{- end -}}
