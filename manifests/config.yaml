# Every key is described in docs/configuration.md.

# observe logs and exports what it would do, and writes nothing to the cluster.
mode: isolate

# xids:
#   43: {tier: isolate, count: 10, window: 5m}
