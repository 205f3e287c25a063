{{- /*
Helm never upgrades what is in crds/, so this is a template. The first release to install it owns
it, and any other leaves it alone.
*/}}
{{- $name := "gpuincidents.gpuwarden.io" }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- if include "gpuwarden.ownsCrd" (dict "found" $found "release" .Release) }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $name }}
  labels:
    # To delete the CRD is to delete every record. With kustomize, the uninstall selects on this.
    gpuwarden.io/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: gpuwarden.io
  scope: Namespaced
  names: {kind: GPUIncident, plural: gpuincidents, singular: gpuincident}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Cause, type: string, jsonPath: .spec.cause}
        - {name: Started, type: date, jsonPath: .spec.started}
        - {name: Ended, type: date, jsonPath: .spec.ended}
        - {name: Outcome, type: string, jsonPath: .spec.outcome}
        - {name: Workload, type: string, jsonPath: ".spec.pods[0].owner"}
        - {name: Serial, type: string, jsonPath: ".spec.gpus[0].serial", priority: 1}
        - {name: Repair, type: string, jsonPath: ".spec.repairs[-1:].action", priority: 1}
        - {name: GPUs-Out, type: integer, jsonPath: .spec.gpusOut, priority: 1}
        - {name: Mode, type: string, jsonPath: .spec.mode, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: One stretch of time for which a GPU node was out of service.
          required: [spec]
          properties:
            spec:
              type: object
              required: [node, cause, started]
              properties:
                node: {type: string, minLength: 1, maxLength: 253, description: The Node's name.}
                cause: {type: string, minLength: 1, maxLength: 256, description: "Short text, such as Xid 79."}
                started: {type: string, format: date-time, description: When the node left service.}
                ended: {type: string, format: date-time, description: Absent while it lasts.}
                gpusOut: {type: integer, minimum: 0, maximum: 1024, description: "How many GPUs it keeps from serving. Once it has ended, the mean over its periods, rounded."}
                fenced: {type: boolean, description: "For some of the time, a fence kept only the faulty GPUs out."}
                lastSeen: {type: string, format: date-time, description: "While it lasts, when its agent last confirmed that. It does so every five minutes."}
                periods:
                  type: array
                  maxItems: 128
                  description: When how many GPUs were out. Nobody saw the time between two periods. Beyond 64, near ones are merged, with the same GPU-hours.
                  items:
                    type: object
                    required: [started]
                    properties:
                      started: {type: string, format: date-time}
                      ended: {type: string, format: date-time}
                      gpusOut: {type: integer, minimum: 0, maximum: 1024}
                      gpusOnly: {type: boolean, description: The pods on the other GPUs served on.}
                      maintenance: {type: boolean}
                failures:
                  type: array
                  maxItems: 64
                  description: "Each fault, which gpus and faults sum up."
                  items:
                    type: object
                    required: [at, cause]
                    properties:
                      at: {type: string, format: date-time}
                      cause: {type: string, maxLength: 256}
                      device: {type: string, maxLength: 512}
                      text: {type: string, maxLength: 1024}
                      secondary: {type: boolean, description: "It only follows from another, as a lost link does from a lost GPU."}
                      needsReplacement: {type: boolean, description: "The card's memory is worn out, or no repair has cured it."}
                      passed: {type: boolean, description: That card passed the closing validation all the same.}
                      card:
                        type: object
                        description: "The card that was in that place then, with the fields of gpus[]."
                        properties: &card
                          pci: {type: string, maxLength: 512}
                          uuid: {type: string, maxLength: 512}
                          serial: {type: string, maxLength: 512}
                          model: {type: string, maxLength: 512}
                          boardPart: {type: string, maxLength: 512}
                          vbios: {type: string, maxLength: 512}
                          moduleId: {type: integer, description: The card's slot on the baseboard.}
                maintenanceReasons:
                  type: array
                  maxItems: 32
                  description: What operators gave as --why.
                  items: {type: string, maxLength: 512}
                nodeGpus: {type: integer, minimum: 0, maximum: 1024, description: How many GPUs the node had.}
                model: {type: string, maxLength: 512, description: Their model.}
                machine:
                  type: array
                  maxItems: 1024
                  description: "A checksum of each one's UUID, which tells two machines of one name apart."
                  items: {type: integer, format: int64}
                suspectedWorkload: {type: string, maxLength: 1024, description: "A workload that seems to have brought the fault, so that the hardware is not to blame."}
                earlierIncidents:
                  type: array
                  maxItems: 64
                  description: The incidents that the suspected workload had brought to other nodes.
                  items: {type: string, maxLength: 253}
                handoff: {type: string, maxLength: 512, description: Who was asked to replace the machine.}
                handedOff: {type: string, format: date-time, description: When that was asked.}
                excerpt: {type: string, maxLength: 65536, description: "The gist of the evidence, saved before a handoff."}
                maintenance: {type: boolean, description: "An operator took the node out, and no fault did."}
                mode: {type: string, maxLength: 64, description: "The agent's mode. In observe, the node stayed in service."}
                driver: {type: string, maxLength: 512, description: The driver's version before any repair.}
                repairNeeded: {type: string, maxLength: 64, description: "What the fault called for: reset, reboot, manual or none."}
                wouldHave: {type: string, maxLength: 512, description: "In mode observe, what mode heal would have done."}
                outcome:
                  type: string
                  maxLength: 64
                  description: >-
                    healed (with no person), repaired (a person helped), cleared, withdrawn (the fault
                    went away), replaced (by another machine), restarted (the machine is back), finished (a
                    maintenance), unknown (the agent lost track), or failed while it waits for a person.
                evidence: {type: string, maxLength: 512, description: A folder in the agent's state directory on the node.}
                validation: {type: string, maxLength: 1024, description: "What the node passed before its return, what could not be tested, and what was still wrong."}
                failedTests:
                  type: array
                  maxItems: 32
                  description: What each test that failed has said.
                  items: {type: string, maxLength: 1024}
                faults:
                  type: array
                  maxItems: 32
                  description: What was wrong with each device, the root cause first.
                  items: {type: string, maxLength: 1024}
                repairs:
                  type: array
                  maxItems: 64
                  description: The repairs that the agent made.
                  items:
                    type: object
                    required: [action, at]
                    properties:
                      action: {type: string, maxLength: 64}
                      at: {type: string, format: date-time}
                gpus:
                  type: array
                  maxItems: 64
                  description: The faulty cards, as they were read while they were well.
                  items:
                    type: object
                    properties: *card
                pods:
                  type: array
                  maxItems: 256
                  description: The node's pods. Those that held a faulty GPU come first.
                  items:
                    type: object
                    properties:
                      namespace: {type: string, maxLength: 512}
                      name: {type: string, maxLength: 512}
                      owner: {type: string, maxLength: 512, description: "Its top owner, such as Deployment/web."}
                      created: {type: string, format: date-time, description: Of a pod that uses a GPU.}
                      heldFaultyGpu: {type: boolean}
                      usesGpu: {type: boolean}
                      wouldEvict: {type: boolean, description: "In mode observe, mode heal would have evicted it."}
{{- end }}
