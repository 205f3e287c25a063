apiVersion: v1
kind: Namespace
metadata:
  name: gpuwarden
  labels:
    pod-security.kubernetes.io/enforce: privileged
