{{- define "effectgate.agentDeployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "effectgate.metadata" (list . "-agent") | nindent 2 }}
spec:
  replicas: {{ int .Values.agent.replicas }}
  selector:
    matchLabels: &labels
      app.kubernetes.io/instance: {{ quote .Release.Name }}
      app.kubernetes.io/name: {{ .Chart.Name }}-agent
  template:
    metadata:
      labels: *labels
    spec: {{ toJson .Values.agent.pod }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "effectgate.metadata" (list . "-agent") | nindent 2 }}
automountServiceAccountToken: false
{{- if .Values.agent.pod }}
---
{{ include "effectgate.workload" (list . (include "effectgate.agentDeployment" .)) }}
{{- end }}
