apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuwarden
  namespace: gpuwarden
  labels:
    app.kubernetes.io/name: gpuwarden
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuwarden
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuwarden
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9500"
    spec:
      serviceAccountName: gpuwarden
      priorityClassName: system-node-critical
      enableServiceLinks: false
      # Otherwise NVML does not tell the host's pids of the processes on a GPU.
      hostPID: true
      nodeSelector:
        nvidia.com/gpu.present: "true"
      # Every taint, its own included: it has to run where things are wrong.
      tolerations:
        - operator: Exists
      # No RuntimeClass and no GPU request: NVIDIA's runtime cannot start a container on a GPU
      # that needs a reset.
      containers:
        - name: gpuwarden
          image: gpuwarden
          args:
            - run
            - --config=/etc/gpuwarden/config.yaml
            - --host-root=/host
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # For nodes where NVIDIA's runtime is the default one.
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
          securityContext:
            # Only a privileged container may open /dev/kmsg.
            privileged: true
            readOnlyRootFilesystem: true
          ports:
            - name: http
              containerPort: 9500
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          # No CPU limit: throttling would delay the taint.
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 256Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/gpuwarden, readOnly: true}
            - {name: kmsg, mountPath: /dev/kmsg, readOnly: true}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/gpuwarden}
      volumes:
        - name: config
          configMap: {name: gpuwarden}
        - name: kmsg
          hostPath: {path: /dev/kmsg}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: state
          hostPath: {path: /var/lib/gpuwarden, type: DirectoryOrCreate}
