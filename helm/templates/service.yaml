{{- if include "effectgate.exposed" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "effectgate.metadata" (list . "") | nindent 2 }}
    {{- include "effectgate.gatewayLabel" . | nindent 4 }}
spec:
  selector:
    {{- include "effectgate.gatewayLabel" . | nindent 4 }}
  {{- if eq .Values.mode "sidecar" }}
  # The pod is unready whenever the agent is, and a halt must still get in.
  publishNotReadyAddresses: true
  {{- end }}
  ports:
    - name: {{ include "effectgate.scheme" . }}
      port: {{ int .Values.gateway.port }}
{{- end }}
