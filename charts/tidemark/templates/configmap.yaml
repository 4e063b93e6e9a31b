apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tidemark.metadata" . | nindent 2 }}
data:
  {{- include "tidemark.configFiles" . | nindent 2 }}
