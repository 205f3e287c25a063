apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuwarden.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "gpuwarden.config" . | nindent 4 }}
