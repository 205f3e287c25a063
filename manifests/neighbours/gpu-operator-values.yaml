# Helm values for NVIDIA's GPU Operator, so that its pods can start on an isolated node.
# This list replaces the chart's: keep the first entry, and add any of your own.
daemonsets:
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
    - key: alibabacloud.com/node-anomaly
      operator: Exists
      effect: NoSchedule
