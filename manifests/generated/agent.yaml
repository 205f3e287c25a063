# Made from ../chart by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuwarden
  labels:
    pod-security.kubernetes.io/enforce: privileged
    gpuwarden.io/keep: 'true'
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpuwarden
  namespace: gpuwarden
  labels:
    app.kubernetes.io/name: gpuwarden
    app.kubernetes.io/instance: gpuwarden
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gpuwarden
      app.kubernetes.io/instance: gpuwarden
  policyTypes:
  - Ingress
  ingress:
  - ports:
    - protocol: TCP
      port: 9500
    from:
    - namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values:
          - gpuwarden
          - monitoring
          - prometheus
          - observability
          - kube-prometheus-stack
          - kube-system
          - openshift-monitoring
          - openshift-user-workload-monitoring
          - cattle-monitoring-system
          - gmp-system
          - gke-gmp-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuwarden
  namespace: gpuwarden
  labels:
    app.kubernetes.io/name: gpuwarden
    app.kubernetes.io/instance: gpuwarden
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuincidents.gpuwarden.io
  labels:
    gpuwarden.io/keep: 'true'
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: gpuwarden.io
  scope: Namespaced
  names:
    kind: GPUIncident
    plural: gpuincidents
    singular: gpuincident
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .spec.node
    - name: Cause
      type: string
      jsonPath: .spec.cause
    - name: Started
      type: date
      jsonPath: .spec.started
    - name: Ended
      type: date
      jsonPath: .spec.ended
    - name: Outcome
      type: string
      jsonPath: .spec.outcome
    - name: Workload
      type: string
      jsonPath: .spec.pods[0].owner
    - name: Serial
      type: string
      jsonPath: .spec.gpus[0].serial
      priority: 1
    - name: Repair
      type: string
      jsonPath: .spec.repairs[-1:].action
      priority: 1
    - name: GPUs-Out
      type: integer
      jsonPath: .spec.gpusOut
      priority: 1
    - name: Mode
      type: string
      jsonPath: .spec.mode
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: One stretch of time for which a GPU node was out of service.
        required:
        - spec
        properties:
          spec:
            type: object
            required:
            - node
            - cause
            - started
            properties:
              node:
                type: string
                minLength: 1
                maxLength: 253
                description: The Node's name.
              cause:
                type: string
                minLength: 1
                maxLength: 256
                description: Short text, such as Xid 79.
              started:
                type: string
                format: date-time
                description: When the node left service.
              ended:
                type: string
                format: date-time
                description: Absent while it lasts.
              gpusOut:
                type: integer
                minimum: 0
                maximum: 1024
                description: How many GPUs it keeps from serving. Once it has ended, the mean over
                  its periods, rounded.
              fenced:
                type: boolean
                description: For some of the time, a fence kept only the faulty GPUs out.
              lastSeen:
                type: string
                format: date-time
                description: While it lasts, when its agent last confirmed that. It does so every
                  five minutes.
              periods:
                type: array
                maxItems: 128
                description: When how many GPUs were out. Nobody saw the time between two periods.
                  Beyond 64, near ones are merged, with the same GPU-hours.
                items:
                  type: object
                  required:
                  - started
                  properties:
                    started:
                      type: string
                      format: date-time
                    ended:
                      type: string
                      format: date-time
                    gpusOut:
                      type: integer
                      minimum: 0
                      maximum: 1024
                    gpusOnly:
                      type: boolean
                      description: The pods on the other GPUs served on.
                    maintenance:
                      type: boolean
              failures:
                type: array
                maxItems: 64
                description: Each fault, which gpus and faults sum up.
                items:
                  type: object
                  required:
                  - at
                  - cause
                  properties:
                    at:
                      type: string
                      format: date-time
                    cause:
                      type: string
                      maxLength: 256
                    device:
                      type: string
                      maxLength: 512
                    text:
                      type: string
                      maxLength: 1024
                    secondary:
                      type: boolean
                      description: It only follows from another, as a lost link does from a lost GPU.
                    needsReplacement:
                      type: boolean
                      description: The card's memory is worn out, or no repair has cured it.
                    passed:
                      type: boolean
                      description: That card passed the closing validation all the same.
                    card:
                      type: object
                      description: The card that was in that place then, with the fields of gpus[].
                      properties: &id001
                        pci:
                          type: string
                          maxLength: 512
                        uuid:
                          type: string
                          maxLength: 512
                        serial:
                          type: string
                          maxLength: 512
                        model:
                          type: string
                          maxLength: 512
                        boardPart:
                          type: string
                          maxLength: 512
                        vbios:
                          type: string
                          maxLength: 512
                        moduleId:
                          type: integer
                          description: The card's slot on the baseboard.
              maintenanceReasons:
                type: array
                maxItems: 32
                description: What operators gave as --why.
                items:
                  type: string
                  maxLength: 512
              nodeGpus:
                type: integer
                minimum: 0
                maximum: 1024
                description: How many GPUs the node had.
              model:
                type: string
                maxLength: 512
                description: Their model.
              machine:
                type: array
                maxItems: 1024
                description: A checksum of each one's UUID, which tells two machines of one name apart.
                items:
                  type: integer
                  format: int64
              suspectedWorkload:
                type: string
                maxLength: 1024
                description: A workload that seems to have brought the fault, so that the hardware
                  is not to blame.
              earlierIncidents:
                type: array
                maxItems: 64
                description: The incidents that the suspected workload had brought to other nodes.
                items:
                  type: string
                  maxLength: 253
              handoff:
                type: string
                maxLength: 512
                description: Who was asked to replace the machine.
              handedOff:
                type: string
                format: date-time
                description: When that was asked.
              excerpt:
                type: string
                maxLength: 65536
                description: The gist of the evidence, saved before a handoff.
              maintenance:
                type: boolean
                description: An operator took the node out, and no fault did.
              mode:
                type: string
                maxLength: 64
                description: The agent's mode. In observe, the node stayed in service.
              driver:
                type: string
                maxLength: 512
                description: The driver's version before any repair.
              repairNeeded:
                type: string
                maxLength: 64
                description: 'What the fault called for: reset, reboot, manual or none.'
              wouldHave:
                type: string
                maxLength: 512
                description: In mode observe, what mode heal would have done.
              outcome:
                type: string
                maxLength: 64
                description: healed (with no person), repaired (a person helped), cleared, withdrawn
                  (the fault went away), replaced (by another machine), restarted (the machine is
                  back), finished (a maintenance), unknown (the agent lost track), or failed while
                  it waits for a person.
              evidence:
                type: string
                maxLength: 512
                description: A folder in the agent's state directory on the node.
              validation:
                type: string
                maxLength: 1024
                description: What the node passed before its return, what could not be tested, and
                  what was still wrong.
              failedTests:
                type: array
                maxItems: 32
                description: What each test that failed has said.
                items:
                  type: string
                  maxLength: 1024
              faults:
                type: array
                maxItems: 32
                description: What was wrong with each device, the root cause first.
                items:
                  type: string
                  maxLength: 1024
              repairs:
                type: array
                maxItems: 64
                description: The repairs that the agent made.
                items:
                  type: object
                  required:
                  - action
                  - at
                  properties:
                    action:
                      type: string
                      maxLength: 64
                    at:
                      type: string
                      format: date-time
              gpus:
                type: array
                maxItems: 64
                description: The faulty cards, as they were read while they were well.
                items:
                  type: object
                  properties: *id001
              pods:
                type: array
                maxItems: 256
                description: The node's pods. Those that held a faulty GPU come first.
                items:
                  type: object
                  properties:
                    namespace:
                      type: string
                      maxLength: 512
                    name:
                      type: string
                      maxLength: 512
                    owner:
                      type: string
                      maxLength: 512
                      description: Its top owner, such as Deployment/web.
                    created:
                      type: string
                      format: date-time
                      description: Of a pod that uses a GPU.
                    heldFaultyGpu:
                      type: boolean
                    usesGpu:
                      type: boolean
                    wouldEvict:
                      type: boolean
                      description: In mode observe, mode heal would have evicted it.
---
apiVersion: v1
kind: Service
metadata:
  name: gpuwarden
  namespace: gpuwarden
  labels:
    app.kubernetes.io/name: gpuwarden
    app.kubernetes.io/instance: gpuwarden
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: gpuwarden
    app.kubernetes.io/instance: gpuwarden
  ports:
  - name: http
    port: 9500
    targetPort: http
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuwarden
  namespace: gpuwarden
  labels:
    app.kubernetes.io/name: gpuwarden
    app.kubernetes.io/instance: gpuwarden
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuwarden
      app.kubernetes.io/instance: gpuwarden
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: gpuwarden
        app.kubernetes.io/name: gpuwarden
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9500'
    spec:
      serviceAccountName: gpuwarden
      priorityClassName: system-node-critical
      enableServiceLinks: false
      hostPID: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: alibabacloud.com/node-anomaly
                operator: In
                values:
                - 'true'
              - key: kubernetes.io/os
                operator: NotIn
                values:
                - windows
            - matchExpressions:
              - key: cloud.google.com/gke-gpu
                operator: In
                values:
                - 'true'
              - key: kubernetes.io/os
                operator: NotIn
                values:
                - windows
            - matchExpressions:
              - key: eks.amazonaws.com/instance-gpu-manufacturer
                operator: In
                values:
                - nvidia
              - key: kubernetes.io/os
                operator: NotIn
                values:
                - windows
            - matchExpressions:
              - key: karpenter.azure.com/sku-gpu-manufacturer
                operator: In
                values:
                - nvidia
              - key: kubernetes.io/os
                operator: NotIn
                values:
                - windows
            - matchExpressions:
              - key: karpenter.k8s.aws/instance-gpu-manufacturer
                operator: In
                values:
                - nvidia
              - key: kubernetes.io/os
                operator: NotIn
                values:
                - windows
            - matchExpressions:
              - key: kubernetes.azure.com/accelerator
                operator: In
                values:
                - nvidia
              - key: kubernetes.io/os
                operator: NotIn
                values:
                - windows
            - matchExpressions:
              - key: node.kubernetes.io/instance-type
                operator: In
                values:
                - g4dn.xlarge
                - g4dn.2xlarge
                - g4dn.4xlarge
                - g4dn.8xlarge
                - g4dn.12xlarge
                - g4dn.16xlarge
                - g4dn.metal
                - g5.xlarge
                - g5.2xlarge
                - g5.4xlarge
                - g5.8xlarge
                - g5.12xlarge
                - g5.16xlarge
                - g5.24xlarge
                - g5.48xlarge
                - g5g.xlarge
                - g5g.2xlarge
                - g5g.4xlarge
                - g5g.8xlarge
                - g5g.16xlarge
                - g5g.metal
                - g6.xlarge
                - g6.2xlarge
                - g6.4xlarge
                - g6.8xlarge
                - g6.12xlarge
                - g6.16xlarge
                - g6.24xlarge
                - g6.48xlarge
                - g6e.xlarge
                - g6e.2xlarge
                - g6e.4xlarge
                - g6e.8xlarge
                - g6e.12xlarge
                - g6e.16xlarge
                - g6e.24xlarge
                - g6e.48xlarge
                - g6f.large
                - g6f.xlarge
                - g6f.2xlarge
                - g6f.4xlarge
                - g7.2xlarge
                - g7.4xlarge
                - g7.8xlarge
                - g7.12xlarge
                - g7.24xlarge
                - g7.48xlarge
                - g7e.2xlarge
                - g7e.4xlarge
                - g7e.8xlarge
                - g7e.12xlarge
                - g7e.24xlarge
                - g7e.48xlarge
                - gr6.4xlarge
                - gr6.8xlarge
                - gr6f.4xlarge
                - p3.2xlarge
                - p3.8xlarge
                - p3.16xlarge
                - p3dn.24xlarge
                - p4d.24xlarge
                - p4de.24xlarge
                - p5.4xlarge
                - p5.48xlarge
                - p5e.48xlarge
                - p5en.48xlarge
                - p6-b200.48xlarge
                - p6-b300.48xlarge
                - p6e-gb200.36xlarge
              - key: kubernetes.io/os
                operator: NotIn
                values:
                - windows
            - matchExpressions:
              - key: nvidia.com/gpu.present
                operator: In
                values:
                - 'true'
              - key: kubernetes.io/os
                operator: NotIn
                values:
                - windows
      nodeSelector: {}
      tolerations:
      - operator: Exists
      containers:
      - name: gpuwarden
        image: gpuwarden:0.2.0
        imagePullPolicy: IfNotPresent
        command:
        - python3
        - -OO
        - -Xno_debug_ranges
        - /opt/gpuwarden/bin/gpuwarden
        args:
        - run
        env:
        - name: GLIBC_TUNABLES
          value: glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0:glibc.malloc.mmap_threshold=65536
        - name: GPUWARDEN_CONFIG
          value: /etc/gpuwarden/config.yaml
        - name: GPUWARDEN_HOST_ROOT
          value: /host
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: POD_INSTANCE
          valueFrom:
            fieldRef:
              fieldPath: metadata.labels['app.kubernetes.io/instance']
        - name: POD_MEMORY_LIMIT
          valueFrom:
            resourceFieldRef:
              resource: limits.memory
        - name: NVIDIA_VISIBLE_DEVICES
          value: void
        securityContext:
          privileged: true
          readOnlyRootFilesystem: true
        ports:
        - name: http
          containerPort: 9500
        startupProbe:
          httpGet:
            path: /healthz
            port: http
          failureThreshold: 60
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          timeoutSeconds: 5
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 100m
            memory: 96Mi
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: config
          mountPath: /etc/gpuwarden
          readOnly: true
        - name: kmsg
          mountPath: /dev/kmsg
        - name: host
          mountPath: /host
          readOnly: true
          mountPropagation: HostToContainer
        - name: state
          mountPath: /var/lib/gpuwarden
      volumes:
      - name: config
        configMap:
          name: gpuwarden
      - name: kmsg
        hostPath:
          path: /dev/kmsg
      - name: host
        hostPath:
          path: /
          type: Directory
      - name: state
        hostPath:
          path: /var/lib/gpuwarden
          type: DirectoryOrCreate
