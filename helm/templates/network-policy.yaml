{{- define "effectgate.dnsRule" -}}
{ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]}
{{- end -}}

{{- $policy := .Values.networkPolicy }}
{{- $port := int .Values.gateway.port }}
{{- $exposed := include "effectgate.exposed" . }}
{{- if and $policy.enabled (or $exposed $policy.egress) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "effectgate.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: { {{- include "effectgate.gatewayLabel" . -}} }
  policyTypes:
    {{- if $exposed }}
    - Ingress
    {{- end }}
    {{- if $policy.egress }}
    - Egress
    {{- end }}
  {{- if $exposed }}
  ingress:
    - ports: [{port: {{ $port }}}]
      from:
        - podSelector:
            matchLabels: { {{- include "effectgate.agentLabel" . -}} }
          namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: {{ include "effectgate.namespaces" . }}
        {{- range $policy.from }}
        - {{ toJson . }}
        {{- end }}
  {{- end }}
  {{- with $policy.egress }}
  egress:
    - {{ include "effectgate.dnsRule" $ }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if $policy.confineAgents }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "effectgate.metadata" (list . "-agent") | nindent 2 }}
spec:
  podSelector:
    matchLabels: { {{- include "effectgate.agentLabel" . -}} }
  policyTypes: [Egress]
  egress:
    - {{ include "effectgate.dnsRule" . }}
    - ports: [{port: {{ $port }}}]
      to:
        - podSelector:
            matchLabels: { {{- include "effectgate.gatewayLabel" . -}} }
    {{- range $policy.agentEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
