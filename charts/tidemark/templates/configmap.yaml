apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tidemark.metadata" . | nindent 2 }}
data:
  {{- dict "topology.yaml" .Values.topology | toYaml | nindent 2 }}
