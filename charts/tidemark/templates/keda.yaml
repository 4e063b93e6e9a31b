{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- if gt ($keda.minReplicaCount | int) ($keda.maxReplicaCount | int) }}
  {{- fail "keda.minReplicaCount is above keda.maxReplicaCount" }}
{{- end }}
{{- $topology := include "tidemark.topology" . | fromJson }}
{{- /* With no topic named, KEDA sums the lag of all the group's topics: sources and internal ones. */}}
{{- $trigger := dict "bootstrapServers" .Values.kafka.brokers "offsetResetPolicy" "earliest"
  "consumerGroup" (include "tidemark.known" $topology.application) "lagThreshold" $keda.lagThreshold }}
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
      {{- with $keda.authenticationRef }}
      authenticationRef: {name: {{ . | quote }}}
      {{- end }}
{{- end }}
