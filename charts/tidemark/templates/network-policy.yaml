{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tidemark.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tidemark.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with an empty `from` would admit everyone, so an empty list gets no rule. */}}
  {{- with .Values.networkPolicy.from }}
  ingress:
    - ports: [{port: http}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  egress:
    {{- include "tidemark.egress" . | nindent 4 }}
{{- range $role := list "backup" "toolbox" }}
{{- if dig $role "enabled" false $.Values.AsMap }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tidemark.metadataOf" (list $ $role) | nindent 2 }}
spec:
  {{- include "tidemark.rolePolicy" (dict "root" $ "role" $role) | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
