{{/* The gateway's container and volumes, which are the same in both modes. */}}

{{- define "effectgate.containerBasics" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "effectgate.container" -}}
name: effectgate
{{ include "effectgate.containerBasics" . }}
args: [serve, --config, /etc/effectgate/effectgate.yaml]
resources: {{ toJson .Values.gateway.resources }}
env:
  # The rest of the file is reloaded in place. A change to this part replaces the pod.
  - name: EFFECTGATE_CHART_CHECKSUM
    value: {{ pick (include "effectgate.configOverrides" . | fromYaml) "listen" "journal" | toJson | sha256sum | quote }}
  - {name: XDG_STATE_HOME, value: /var/lib/effectgate-state}
  {{- with .Values.journal.postgresSecret }}
  - name: EFFECTGATE_JOURNAL_URL
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: url}
  {{- end }}
  {{- range .Values.gateway.env }}
  - {{ toJson . }}
  {{- end }}
{{- with .Values.secrets.env }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
volumeMounts:
  {{- range include "effectgate.mounted" . | fromYamlArray }}
  - {name: {{ .name }}, mountPath: {{ quote .mountPath }}, readOnly: {{ .readOnly | default false }}}
  {{- end }}
{{- if include "effectgate.exposed" . }}
ports:
  - {name: effectgate, containerPort: {{ int .Values.gateway.port }}}
{{- end }}
startupProbe:
  {{- include "effectgate.probe" (list . "/readyz") | nindent 2 }}
  periodSeconds: 2
  failureThreshold: 150
# Not /readyz: a restart does not bring a journal back, and makes running attempts' outcomes unknown.
livenessProbe:
  {{- include "effectgate.probe" (list . "/healthz") | nindent 2 }}
  periodSeconds: 10
  failureThreshold: 6
{{- end -}}

{{/* Takes (list $ PATH). The kubelet cannot reach a pod's loopback, so that is asked from inside. */}}
{{- define "effectgate.probe" -}}
{{- $ := first . -}}
timeoutSeconds: 6
{{- if include "effectgate.exposed" $ }}
httpGet: {path: {{ last . }}, port: {{ int $.Values.gateway.port }}, scheme: {{ include "effectgate.scheme" $ | upper }}}
{{- else }}
exec:
  command:
    - python3
    - -ISc
    - >-
      import http.client as h; c = h.HTTPConnection('127.0.0.1', {{ int $.Values.gateway.port }}, 5);
      c.request('GET', '{{ last . }}'); raise SystemExit(c.getresponse().status != 200)
{{- end }}
{{- end -}}

{{/* Each of the gateway's volumes, with its `mountPath` and `readOnly`. */}}
{{- define "effectgate.mounted" -}}
- name: effectgate-config
  mountPath: /etc/effectgate
  readOnly: true
  configMap:
    name: {{ include "effectgate.name" . }}
    items:
      - {key: effectgate.yaml, path: effectgate.yaml}
      {{- range $path, $_ := .Values.files }}
      - {key: {{ include "effectgate.fileKey" $path | quote }}, path: {{ toJson $path }}}
      {{- end }}
- name: effectgate-tmp
  mountPath: /tmp
  emptyDir: {sizeLimit: 1Gi}
- name: effectgate-kubernetes
  mountPath: /run/effectgate/kubernetes
  readOnly: true
  projected:
    sources:
      - serviceAccountToken: {path: token, expirationSeconds: 3600}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- with include "effectgate.claim" . }}
- name: effectgate-journal
  mountPath: /var/lib/effectgate
  persistentVolumeClaim: {claimName: {{ quote . }}}
{{- end }}
- name: effectgate-state
  mountPath: /var/lib/effectgate-state
  {{- with include "effectgate.stateClaim" . }}
  persistentVolumeClaim: {claimName: {{ quote . }}}
  {{- else }}
  emptyDir: {sizeLimit: 16Mi}
  {{- end }}
{{- with include "effectgate.signingKeySecret" . }}
- name: effectgate-signing
  mountPath: /run/effectgate/signing
  readOnly: true
  projected:
    defaultMode: 0440
    sources:
      # Naming the key holds the pod back if it is missing.
      - secret: {name: {{ quote . }}, items: [{key: key.pem, path: key.pem}]}
      - secret: {name: {{ quote . }}, optional: true, items: [{key: key.pem.pub, path: key.pem.pub}]}
{{- end }}
{{- with include "effectgate.dataKeySecret" . }}
- name: effectgate-data-key
  mountPath: /run/effectgate/data
  readOnly: true
  secret: {secretName: {{ quote . }}, defaultMode: 0440, items: [{key: data-key, path: data-key}]}
{{- end }}
{{- with .Values.shared.tlsSecret }}
- name: effectgate-tls
  mountPath: /run/effectgate/tls
  readOnly: true
  secret: {secretName: {{ quote . }}, defaultMode: 0440}
{{- end }}
{{- if .Values.opa.enabled }}
- name: effectgate-opa
  mountPath: /run/effectgate/opa
  readOnly: true
  emptyDir: {medium: Memory, sizeLimit: 128Mi}
{{- end }}
{{- range $index, $name := .Values.secrets.files }}
- name: effectgate-secret-{{ $index }}
  mountPath: /run/effectgate/secrets/{{ $name }}
  readOnly: true
  secret: {secretName: {{ quote $name }}, defaultMode: 0440}
{{- end }}
{{- range .Values.gateway.volumes }}
- {{ set (deepCopy .) "name" (printf "effectgate-extra-%s" .name) | toJson }}
{{- end }}
{{- end -}}

{{- define "effectgate.volumes" -}}
{{- range include "effectgate.mounted" . | fromYamlArray }}
- {{ omit . "mountPath" "readOnly" | toJson }}
{{- end }}
{{- if .Values.opa.enabled }}
- {name: effectgate-opa-config, configMap: {name: {{ include "effectgate.name" . }}-opa}}
{{- end }}
{{- end -}}
