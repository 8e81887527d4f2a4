{{- define "shop.agent" -}}
apiVersion: {{ if eq .Values.kind "Job" }}batch{{ else }}apps{{ end }}/v1
kind: {{ .Values.kind }}
metadata:
  name: clerk
spec:
  {{- with .Values.spec }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- if ne .Values.kind "Job" }}
  selector:
    matchLabels: {app: clerk}
  {{- end }}
  template:
    metadata:
      labels: {app: clerk}
    spec:
      restartPolicy: {{ if eq .Values.kind "Job" }}Never{{ else }}Always{{ end }}
      terminationGracePeriodSeconds: 100
      initContainers:
        - {name: warm-up, image: clerk}
      containers:
        - name: agent
          image: clerk
          env: [{name: MODEL, value: large}]
{{- end -}}

{{ include "effectgate.workload" (list .Subcharts.effectgate (include "shop.agent" .)) }}
