{{/*
An OPA server that starts before the gateway and stops after it.

Containers in a pod share loopback, so each side proves itself: the gateway by a token, and OPA by
a certificate, lest an agent take over its port. Both are made anew for each pod.
*/}}

{{- define "effectgate.opaContainers" -}}
{{- if .Values.opa.enabled -}}
{{- $rego := dig "rego" "" ((include "effectgate.configText" . | fromYaml).policy | default dict) -}}
- name: effectgate-opa-setup
  {{- include "effectgate.containerBasics" . | nindent 2 }}
  command:
    - python3
    - /etc/opa/setup.py
    - /run/effectgate/opa
    {{- with $rego }}
    - {{ ternary . (printf "/etc/effectgate/%s" .) (isAbs .) | toJson }}
    {{- end }}
  resources: {{ toJson .Values.opa.resources }}
  env:
    # OPA reads these once, so a change replaces the pod.
    - name: EFFECTGATE_CHART_CHECKSUM
      value: {{ list .Values.files .Values.opa.config | toJson | sha256sum | quote }}
  volumeMounts:
    - {name: effectgate-config, mountPath: /etc/effectgate, readOnly: true}
    - {name: effectgate-opa-config, mountPath: /etc/opa, readOnly: true}
    - {name: effectgate-opa, mountPath: /run/effectgate/opa}
    - {name: effectgate-tmp, mountPath: /tmp}
- name: effectgate-opa
  {{- include "effectgate.containerBasics" . | nindent 2 }}
  restartPolicy: Always
  command:
    - opa
    - run
    - --server
    - --skip-version-check
    - --log-level=error
    - --addr=https://127.0.0.1:8181
    - --diagnostic-addr=http://0.0.0.0:8282
    - --authentication=token
    - --authorization=basic
    - --tls-cert-file=/run/effectgate/opa/tls.crt
    - --tls-private-key-file=/run/effectgate/opa/tls.key
    - --config-file=/etc/opa/config.yaml
    - /run/effectgate/opa/authz.rego
    {{- if .Values.opa.config.bundles }}
    - --set=status.prometheus=true
    {{- else }}
    - /run/effectgate/opa/policy.tar.gz
    {{- end }}
  resources: {{ toJson .Values.opa.resources }}
  {{- with .Values.opa.envSecrets }}
  envFrom:
    {{- range . }}
    - secretRef: {name: {{ quote . }}}
    {{- end }}
  {{- end }}
  volumeMounts:
    - {name: effectgate-opa-config, mountPath: /etc/opa, readOnly: true}
    - {name: effectgate-opa, mountPath: /run/effectgate/opa, readOnly: true}
  # Neither waits for bundles: without a policy the gateway refuses calls, but must still take a halt.
  startupProbe:
    httpGet: {path: /health, port: 8282}
    periodSeconds: 1
    failureThreshold: 120
  livenessProbe:
    httpGet: {path: /health, port: 8282}
    timeoutSeconds: 6
{{- end -}}
{{- end -}}
