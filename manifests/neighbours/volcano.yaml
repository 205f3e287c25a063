# A gang that Volcano restarts as a whole when one of its pods is evicted or dies.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: training}
spec:
  schedulerName: volcano
  minAvailable: 2
  # Each restart counts, also one for a GPU's fault. The default is 3.
  maxRetry: 20
  policies:
    - events: [PodEvicted, PodFailed]
      action: RestartJob
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          # Time to write a checkpoint.
          terminationGracePeriodSeconds: 120
          containers:
            - name: worker
              image: registry.example.com/training
              resources:
                limits: {nvidia.com/gpu: 8}
