{{/* Where the chart's pods may connect. */}}

{{/* The ports of all that the values and the topology name, as a JSON list of strings. */}}
{{- define "tidemark.ports" -}}
{{- /* Brokers and Sentinels may pass a client on to a usual port. */ -}}
{{- $ports := list "9092" "9093" "6379" "26379" "4318" -}}
{{- $addresses := splitList "," .Values.kafka.brokers -}}
{{- $addresses = concat $addresses (regexReplaceAll `^.*://([^/]*@)?|[/?].*$` .Values.redis.url "" | splitList ",") -}}
{{- $registry := dig "registry" "url" "" (include "tidemark.topology" . | fromJson) -}}
{{- range compact (list .Values.tracing.endpoint .Values.kafka.sasl.oauth.tokenEndpoint $registry) -}}
  {{- $host := regexReplaceAll `^.*?://([^/]*@)?|[/?].*$` . "" -}}
  {{- $usual := ternary ":80" ":443" (hasPrefix "http://" .) -}}
  {{- $addresses = append $addresses (ternary $host $usual (regexMatch `:\d+$` $host)) -}}
{{- end -}}
{{- /* The pod's role is taken up through STS. */ -}}
{{- if eq .Values.kafka.sasl.mechanism "AWS_MSK_IAM" }}{{ $addresses = append $addresses ":443" }}{{ end -}}
{{- range $addresses }}{{ $ports = append $ports (trim . | regexFind `:\d+$` | trimPrefix ":") }}{{ end -}}
{{- compact $ports | uniq | toJson -}}
{{- end -}}

{{- define "tidemark.egress" -}}
{{- $policy := .Values.networkPolicy -}}
{{- /* What `--reuse-values` carries over from the first chart, whose default this was. */ -}}
{{- $first := `[{"ports":[{"port":9092},{"port":9093},{"port":6379},{"port":26379},{"port":4318}]}]` -}}
# OpenShift's DNS pods listen on 5353.
- ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
{{- if has (toJson $policy.egress) (list "null" $first) }}
- ports:
    {{- range include "tidemark.ports" . | fromJsonArray }}
    - {port: {{ . }}}
    {{- end }}
{{- else if $policy.egress }}
{{ toYaml $policy.egress }}
{{- end }}
{{- with $policy.extraEgress }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* The policy of the pods that run commands, which serve nothing. It takes {root, role}. */}}
{{- define "tidemark.rolePolicy" -}}
podSelector:
  matchLabels:
    {{- include "tidemark.roleLabels" . | nindent 4 }}
policyTypes: [Ingress, Egress]
egress:
  {{- include "tidemark.egress" .root | nindent 2 }}
{{- end -}}
