# medik8s reboots a node with a GPU fault; gpuwarden, in mode isolate, validates and returns it.
# Leave the GPU nodes out of every other NodeHealthCheck.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: gpu-nodes
spec:
  selector:
    matchLabels: {nvidia.com/gpu.present: "true"}
  minHealthy: 80%
  unhealthyConditions:
    # Longer than drain.notice. Remove this entry in mode heal, where the agent repairs.
    - {type: GPUProblem, status: "True", duration: 10m}
    # Longer than a reboot takes, or the agent's own would count as a dead node.
    - {type: Ready, status: "False", duration: 20m}
    - {type: Ready, status: Unknown, duration: 20m}
  remediationTemplate:
    apiVersion: self-node-remediation.medik8s.io/v1alpha1
    kind: SelfNodeRemediationTemplate
    name: self-node-remediation-automatic-strategy-template
    # Where Self Node Remediation is installed.
    namespace: self-node-remediation
