# Every key is described in docs/configuration.md.

# observe logs and exports what it would do, and writes nothing to the cluster.
# heal also drains and repairs, and needs rbac-heal.yaml.
mode: isolate

# Where the GPU Operator runs DCGM. See docs/checks.md for what else it needs.
# dcgm:
#   address: nvidia-dcgm.gpu-operator.svc:5555

# xids:
#   43: {tier: isolate, count: 10, window: 5m}
