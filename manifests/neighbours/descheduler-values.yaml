# Helm values for Descheduler, so that it empties isolated nodes.
# This list replaces the chart's: add any profiles of your own.
deschedulerPolicy:
  profiles:
    - name: gpuwarden
      pluginConfig:
        - name: DefaultEvictor
          args:
            podProtections:
              # Or a training pod would stay for the emptyDir at its /dev/shm.
              defaultDisabled: [PodsWithLocalStorage]
        - name: RemovePodsViolatingNodeTaints
          args:
            includedTaints: [alibabacloud.com/node-anomaly=true]
      plugins:
        deschedule:
          enabled: [RemovePodsViolatingNodeTaints]
