{{- $replicas := ternary .Values.shared.replicas .Values.agent.replicas (eq .Values.mode "shared") }}
{{- if gt (int $replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "effectgate.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  # While the journal is down no pod is ready, which must not stop a node from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "effectgate.gatewayLabel" . | nindent 6 }}
{{- end }}
