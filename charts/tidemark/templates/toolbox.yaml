{{- if dig "toolbox" "enabled" false .Values.AsMap }}
{{- $pod := dict "root" . "role" "toolbox" "command" (list "sleep" "infinity") "restartPolicy" "Always"
  "claim" (dig "backup" "existingClaim" "" .Values.AsMap) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tidemark.metadataOf" (list . "toolbox") | nindent 2 }}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "tidemark.roleLabels" $pod | nindent 6 }}
  template:
    {{- include "tidemark.commandPod" $pod | nindent 4 }}
{{- end }}
