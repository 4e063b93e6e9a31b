{{/* The command line of `tidemark run`, and the Secrets behind it. */}}

{{/* JSON: for each file in /run/secrets/tidemark, its Secret and the key in that. */}}
{{- define "tidemark.secretFiles" -}}
{{- $kafka := .Values.kafka -}}
{{- $redis := .Values.redis -}}
{{- $all := dict
  "kafka-ca" (list $kafka.tls.ca.existingSecret $kafka.tls.ca.key)
  "kafka-cert" (list $kafka.tls.client.existingSecret $kafka.tls.client.certKey)
  "kafka-key" (list $kafka.tls.client.existingSecret $kafka.tls.client.keyKey)
  "kafka-password" (list $kafka.sasl.password.existingSecret $kafka.sasl.password.key)
  "redis-ca" (list $redis.tls.ca.existingSecret $redis.tls.ca.key)
  "redis-cert" (list $redis.tls.client.existingSecret $redis.tls.client.certKey)
  "redis-key" (list $redis.tls.client.existingSecret $redis.tls.client.keyKey)
  "redis-password" (list $redis.password.existingSecret $redis.password.key)
  "token" (list .Values.http.token.existingSecret .Values.http.token.key) -}}
{{- $files := dict -}}
{{- range $file, $source := $all -}}
  {{- if first $source }}{{ $_ := set $files $file (dict "secret" (first $source) "key" (last $source)) }}{{ end -}}
{{- end -}}
{{- toJson $files -}}
{{- end -}}

{{- define "tidemark.args" -}}
{{- $files := include "tidemark.secretFiles" . | fromJson -}}
{{- $dir := "/run/secrets/tidemark" -}}
{{- $sasl := .Values.kafka.sasl -}}
{{- $tls := .Values.kafka.tls.enabled -}}
{{- $flags := dict "redis-ca" "redis-ca-file" "redis-cert" "redis-cert-file" "redis-key" "redis-key-file"
  "redis-password" "redis-password-file" "token" "token-file" -}}

{{- $settings := dict -}}
{{- range $file, $name := dict "kafka-ca" "ca" "kafka-cert" "certificate" "kafka-key" "key" -}}
  {{- if hasKey $files $file -}}
    {{- if not $tls }}{{ fail "kafka.tls names a Secret, but kafka.tls.enabled is false" }}{{ end -}}
    {{- $_ := set $settings (printf "ssl.%s.location" $name) (printf "%s/%s" $dir $file) -}}
  {{- end -}}
{{- end -}}
{{- if $sasl.mechanism -}}
  {{- if not (hasKey $files "kafka-password") }}{{ fail "SASL needs kafka.sasl.password.existingSecret" }}{{ end -}}
  {{- $password := printf "@%s/kafka-password" $dir -}}
  {{- $_ := set $settings "security.protocol" (ternary "SASL_SSL" "SASL_PLAINTEXT" $tls) -}}
  {{- $_ := set $settings "sasl.mechanism" $sasl.mechanism -}}
  {{- if ne $sasl.mechanism "OAUTHBEARER" -}}
    {{- $_ := set $settings "sasl.username" (required "SASL needs kafka.sasl.username" $sasl.username) -}}
    {{- $_ := set $settings "sasl.password" $password -}}
  {{- else if $sasl.oauth.tokenEndpoint -}}
    {{- $_ := set $settings "sasl.oauthbearer.method" "oidc" -}}
    {{- $_ := set $settings "sasl.oauthbearer.token.endpoint.url" $sasl.oauth.tokenEndpoint -}}
    {{- $_ := set $settings "sasl.oauthbearer.client.id" (required "OAuth needs kafka.sasl.username" $sasl.username) -}}
    {{- $_ := set $settings "sasl.oauthbearer.client.secret" $password -}}
    {{- with $sasl.oauth.scope }}{{ $_ := set $settings "sasl.oauthbearer.scope" . }}{{ end -}}
  {{- else -}}
    {{- $_ := set $flags "kafka-password" "kafka-token-file" -}}
  {{- end -}}
{{- else if hasKey $files "kafka-password" -}}
  {{- fail "kafka.sasl names a Secret, but kafka.sasl.mechanism is empty" -}}
{{- else if $tls -}}
  {{- $_ := set $settings "security.protocol" "SSL" -}}
{{- end -}}
{{- range $name, $value := .Values.kafka.settings }}{{ $_ := set $settings $name $value }}{{ end -}}

- run
- --listen=0.0.0.0:{{ .Values.http.port | int }}
- --instance=$(POD_NAME)
- --grace={{ sub (.Values.terminationGracePeriodSeconds | int) 5 }}s
- --log-format={{ .Values.logFormat }}
{{- with .Values.maxTasks }}
- --max-tasks={{ . | int }}
{{- end }}
{{- range $name, $value := $settings }}
- {{ printf "--kafka=%s=%s" $name (include "tidemark.text" $value) | quote }}
{{- end }}
{{- range $file, $flag := $flags }}
{{- if hasKey $files $file }}
- --{{ $flag }}={{ $dir }}/{{ $file }}
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ . | quote }}
{{- end }}
{{- end -}}
