{{- $ingress := .Values.ingress | default dict }}
{{- if $ingress.enabled }}
{{- if not (or .Values.http.token.existingSecret $ingress.guarded) }}
  {{- fail "an Ingress would show every group and lane to all: set http.token.existingSecret, or ingress.guarded if the Ingress signs people in" }}
{{- end }}
{{- $host := required "ingress.host must name the host" $ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "tidemark.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls: [{hosts: [{{ $host | quote }}], secretName: {{ . | quote }}}]
  {{- end }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "tidemark.fullname" . }}, port: {name: http}}}
{{- end }}
