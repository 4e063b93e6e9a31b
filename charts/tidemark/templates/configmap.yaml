apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tidemark.metadata" . | nindent 2 }}
data:
  {{- merge (dict "topology.yaml" .Values.topology) .Values.schemas | toYaml | nindent 2 }}
