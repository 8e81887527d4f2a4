{{- include "effectgate.checkValues" . }}
{{- $data := dict "effectgate.yaml" (include "effectgate.config" .) }}
{{- range $path, $text := .Values.files }}
{{- $_ := set $data (include "effectgate.fileKey" $path) $text }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "effectgate.metadata" (list . "") | nindent 2 }}
  annotations:
    effectgate.dev/journal: {{ include "effectgate.journalName" . }}
data:
  {{- toYaml $data | nindent 2 }}
{{- if .Values.opa.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "effectgate.metadata" (list . "-opa") | nindent 2 }}
data:
  {{- dict "config.yaml" (toYaml .Values.opa.config) "setup.py" (.Files.Get "files/opa_setup.py") | toYaml | nindent 2 }}
{{- end }}
