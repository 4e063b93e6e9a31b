{{- $backup := .Values.backup | default dict }}
{{- if $backup.enabled }}
{{- $claim := required "backup.existingClaim must name a PersistentVolumeClaim for the backups" $backup.existingClaim }}
{{- $args := list "backup" "/backups" (printf "--keep=%d" ($backup.keep | default 7 | int)) }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- /* A CronJob's name may have 52 characters. */}}
  {{- $name := printf "%s-backup" (include "tidemark.fullname" . | trunc 45 | trimSuffix "-") }}
  {{- merge (dict "name" $name) (include "tidemark.metadata" . | fromYaml) | toYaml | nindent 2 }}
spec:
  schedule: {{ $backup.schedule | default "17 3 * * *" | quote }}
  {{- with $backup.timeZone }}
  timeZone: {{ . | quote }}
  {{- end }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        {{- include "tidemark.commandPod" (dict "root" . "role" "backup" "args" $args "claim" $claim) | nindent 8 }}
{{- end }}
