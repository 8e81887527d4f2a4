{{- $monitoring := .Values.monitoring }}
{{- $metadata := merge (include "effectgate.metadata" (list . "") | fromYaml) (dict "labels" $monitoring.labels) }}
{{- if $monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "effectgate.gatewayLabel" . | nindent 6 }}
  endpoints:
    - port: {{ include "effectgate.scheme" . }}
      scheme: {{ include "effectgate.scheme" . }}
      authorization:
        credentials: {name: {{ quote $monitoring.tokenSecret }}, key: token}
      {{- with .Values.shared.tlsSecret }}
      tlsConfig:
        serverName: {{ include "effectgate.host" $ }}
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
      # The operator's `service` label would displace the metrics' own, which the rules use.
      relabelings:
        - {action: labeldrop, regex: service}
{{- end }}
{{- if $monitoring.rules }}
{{- $groups := (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- if not $groups }}
{{- fail "files/alerts.yaml must be a link to monitoring/alerts.yaml: check out with core.symlinks=true" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
