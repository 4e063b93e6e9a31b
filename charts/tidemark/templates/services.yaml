apiVersion: v1
kind: Service
metadata:
  {{- include "tidemark.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "tidemark.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port | int }}, targetPort: http}
---
# Every pod, ready or not: an unready one's metrics and status page say what it waits for.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tidemark.fullname" . }}-pods
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tidemark.labels" . | nindent 4 }}
    app.kubernetes.io/component: pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tidemark.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.http.port | int }}, targetPort: http}
