# Helm values for Cluster Autoscaler, so that it does not expect new nodes to be isolated too.
# The chart drops the suffix after _, which leaves room for status taints of your own.
extraArgs:
  status-taint_gpuwarden: alibabacloud.com/node-anomaly
