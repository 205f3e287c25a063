# Made from ../chart by `make generate`. Do not edit.
groups:
- name: gpuwarden
  rules:
  - expr: 'group by (job, node) (last_over_time(gpuwarden_build_info{job="gpuwarden"}[30m]))

      unless on (node) gpuwarden_build_info{job="gpuwarden"}

      '
    record: node:gpuwarden_agent:away
  - expr: "group by (job, node) (up{job=\"gpuwarden\"})\nunless on (node) up{job=\"gpuwarden\"} ==\
      \ 1\nunless on (node) last_over_time(\n  gpuwarden_healing_step{job=\"gpuwarden\", step=~\"\
      notice|queued|drain|reset|reboot\"}[30m]\n) == 1\nunless on (node) last_over_time(gpuwarden_node_maintenance{job=\"\
      gpuwarden\"}[2h]) == 1\n"
    record: node:gpuwarden_agent:missing
  - expr: "max by (node) (kube_node_status_condition{condition=\"Ready\", status=\"true\"})\nor max\
      \ by (node) (up{job=\"kubelet\", node!=\"\"})\nor max by (node) (label_replace(\n  up{job=~\"\
      kubelet|kubernetes-(nodes|cadvisor|nodes-cadvisor)\", node=\"\"},\n  \"node\", \"$1\", \"instance\"\
      , \"(.+)\"\n))\n"
    record: node:gpuwarden_machine:up
  - expr: "max by (job, node) (\n  time() + gpuwarden_repair_timeout_seconds{job=\"gpuwarden\"}\n\
      \    and on (node)\n      gpuwarden_healing_step{job=\"gpuwarden\", step=~\"notice|queued|drain|reset|reboot\"\
      } == 1\n  or node:gpuwarden_reboot:deadline\n    and on (node) (node:gpuwarden_agent:away or\
      \ up{job=\"gpuwarden\"} == 0)\n    unless on (node) gpuwarden_build_info{job=\"gpuwarden\"}\n\
      )\nunless on (node) gpuwarden_node_maintenance{job=\"gpuwarden\"} == 1\n"
    record: node:gpuwarden_reboot:deadline
  - expr: "group by (job, node) (\n  last_over_time(gpuwarden_healing_step{job=\"gpuwarden\", step=\"\
      failed\"}[30m]) == 1\n  or node:gpuwarden_reboot:deadline < time()\n    unless on (node) node:gpuwarden_machine:up\
      \ == 1\n)\nunless on (node) last_over_time(gpuwarden_node_maintenance{job=\"gpuwarden\"}[30m])\
      \ == 1\n"
    record: node:gpuwarden_healing:failed
  - expr: "group by (job, node) (\n  gpuwarden_node_isolated{job=\"gpuwarden\"} == 1\n  or gpuwarden_gpu_fenced{job=\"\
      gpuwarden\"}\n  or gpuwarden_fault_open{job=\"gpuwarden\"}\n  or gpuwarden_fault_xid{job=\"\
      gpuwarden\"}\n  or node:gpuwarden_agent:away\n  or (gpuwarden_incident_may_reopen{job=\"gpuwarden\"\
      } == 1 or up{job=\"gpuwarden\"} == 0)\n    and on (node) node:gpuwarden_incident:known\n)\n"
    record: node:gpuwarden_incident:goes_on
  - expr: "group by (job, node) (\n  ALERTS{alertname=~\"GPUFatalXid|GPUNodeIsolated|GPUNodeDown\"\
      , alertstate=\"firing\"}\n  or node:gpuwarden_incident:known\n  or gpuwarden_healing_step{job=\"\
      gpuwarden\", step=~\"driver|settle|diagnose\"} == 1\n    and on (node) max_over_time(gpuwarden_node_maintenance{job=\"\
      gpuwarden\"}[30m]) == 1\n)\nand on (node) node:gpuwarden_incident:goes_on\n"
    record: node:gpuwarden_incident:known
  - expr: "job:gpuwarden_burst:start > time() - 300\nor on (job) (time() - time() % 1) * group by\
      \ (job) (\n  (gpuwarden_fault_open{job=\"gpuwarden\"} or node:gpuwarden_agent:missing)\n   \
      \ unless on (node) node:gpuwarden_incident:known\n    unless on (node) gpuwarden_node_maintenance{job=\"\
      gpuwarden\"} == 1\n  or node:gpuwarden_healing:failed unless on (node) ALERTS{alertname=\"GPUHealingFailed\"\
      }\n)\n"
    record: job:gpuwarden_burst:start
  - expr: "count_values by (job) (\"burst\",\n  job:gpuwarden_burst:start\n  or on (job) 0 * group\
      \ by (job) (up{job=\"gpuwarden\"} or gpuwarden_build_info{job=\"gpuwarden\"})\n)\n"
    record: job:gpuwarden_burst:label
  - alert: GPUFatalXid
    annotations:
      description: '{{ with printf `gpuwarden_incident_info{job="gpuwarden", node="%s"}` $labels.node
        | query -}} {{ (first .).Labels.cause }}. Jobs hit: {{ or (first .).Labels.workloads "none
        known" }}. {{ end -}} {{ if eq $labels.mode "observe" }}To keep pods off it, run: kubectl
        cordon {{- else }}Next, run: gpuwarden status{{ end }} {{ $labels.node }}'
      runbook: 'The driver has reported an error from which a GPU or an NVSwitch does not recover
        by itself. Jobs on it are probably dead. `gpuwarden explain CODE` describes the error. What
        you do depends on the alert''s label `mode`:


        - `heal`: the agent drains and repairs the node. Do nothing unless GPUHealingFailed follows.

        - `isolate`: the node is tainted, but its pods are still there. Drain it, and make the repair
        that `gpuwarden status NODE` names.

        - `observe`: the node is still taking pods. Cordon it, drain it and repair it.


        After a reboot the agent tests the node by itself. After any other repair, run `gpuwarden
        repaired NODE`. If you cordoned the node, uncordon it once it has passed.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUFatalXid'
      summary: '{{ $labels.node }}: fatal {{ if eq $labels.kind "sxid" }}SXid{{ else }}Xid{{ end }}
        {{ $labels.code }} on {{ $labels.device }}. {{- if eq $labels.mode "observe" }} The node is
        still taking pods.{{ end }}'
    expr: "group by (job, node, mode, device, kind, code, burst) (\n  (ALERTS{alertname=\"GPUFatalXid\"\
      } and on (node) node:gpuwarden_incident:goes_on)\n  or on (node) (\n    gpuwarden_fault_xid{job=\"\
      gpuwarden\"} * on (node) group_left (mode)\n      topk by (node) (1, gpuwarden_build_info{job=\"\
      gpuwarden\"})\n      * on (job) group_left (burst) job:gpuwarden_burst:label\n    unless on\
      \ (node, device) gpuwarden_fault_secondary{job=\"gpuwarden\"}\n    unless on (node) node:gpuwarden_incident:known\n\
      \  )\n)\nunless on (node) gpuwarden_node_maintenance{job=\"gpuwarden\"} == 1\n"
    labels:
      severity: critical
  - alert: GPUNodeIsolated
    annotations:
      description: '{{ with printf `gpuwarden_incident_info{job="gpuwarden", node="%s"}` $labels.node
        | query -}} {{ (first .).Labels.cause }}. Jobs hit: {{ or (first .).Labels.workloads "none
        known" }}. {{ end -}} {{ if eq $labels.mode "observe" }}To keep pods off it, run: kubectl
        cordon {{- else }}Next, run: gpuwarden status{{ end }} {{ $labels.node }}'
      runbook: The node has a fault that did not come from an Xid, such as a failed check or plugin.
        Follow GPUFatalXid. Many checks clear by themselves. If one is wrong for your hardware, tune
        it before you run `gpuwarden clear NODE`, or it isolates the node again.
      runbook_url: '{{ $externalURL }}/alerts?search=GPUNodeIsolated'
      summary: '{{ $labels.node }} {{ if eq $labels.mode "observe" }}would be isolated {{- else if
        printf `gpuwarden_gpu_fenced{job="gpuwarden", node="%s"}` $labels.node | query -}} has a GPU
        fenced{{ else }}is isolated{{ end }} for {{ $labels.kind }}{{ with $labels.code }} {{ . }}{{
        end }} on {{ $labels.device }}.'
    expr: "group by (job, node, mode, device, kind, code, burst) (\n  (ALERTS{alertname=\"GPUNodeIsolated\"\
      } and on (node) node:gpuwarden_incident:goes_on)\n  or on (node) (\n    gpuwarden_fault_open{job=\"\
      gpuwarden\"} * on (node) group_left (mode)\n      topk by (node) (1, gpuwarden_build_info{job=\"\
      gpuwarden\"})\n      * on (job) group_left (burst) job:gpuwarden_burst:label\n    unless on\
      \ (node, device) gpuwarden_fault_secondary{job=\"gpuwarden\"}\n    unless on (node) node:gpuwarden_incident:known\n\
      \  )\n)\nunless on (node) ALERTS{alertname=\"GPUFatalXid\"}\nunless on (node) gpuwarden_node_maintenance{job=\"\
      gpuwarden\"} == 1\n"
    for: 1m
    labels:
      severity: critical
  - alert: GPUNodeDown
    annotations:
      description: 'Pods on its GPUs: {{ range printf `topk(3, group by (namespace, pod) (last_over_time(gpuwarden_gpu_holder{job="gpuwarden",
        node="%s"}[10m])))` $labels.node | query | sortByLabel "pod" -}} {{ .Labels.namespace }}/{{
        .Labels.pod }}; {{ else }}none known. {{ end -}} Next, run: gpuwarden status {{ $labels.node
        }}'
      runbook: 'For three minutes the node''s agent has not answered. Jobs on it are probably dead
        or hanging.


        Run `gpuwarden status NODE`. If the Node is not Ready, go to its console, and power-cycle
        it if need be. Once it is back, the agent records the crash. If it is Ready, only the agent
        is down: see GPUAgentDown.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUNodeDown'
      summary: '{{ if printf `node:gpuwarden_machine:up{node="%s"}` $labels.node | query -}} {{ $labels.node
        }} has stopped answering, and may have crashed. {{- else -}} The agent on {{ $labels.node
        }} has stopped answering. Prometheus has nothing else that shows whether the node is down.
        {{- end }}'
    expr: "group by (job, node, burst) (\n  (ALERTS{alertname=\"GPUNodeDown\"} and on (node) node:gpuwarden_incident:goes_on)\n\
      \  or on (node) (\n    node:gpuwarden_agent:missing * on (job) group_left (burst) job:gpuwarden_burst:label\n\
      \    and on (node) node:gpuwarden_agent:away\n    unless on (node) last_over_time(gpuwarden_build_info{job=\"\
      gpuwarden\"}[3m])\n    unless on (node) last_over_time(gpuwarden_node_isolated{job=\"gpuwarden\"\
      }[30m]) == 1\n    unless on (node) node:gpuwarden_machine:up == 1\n    unless on (node) (\n\
      \      kube_node_spec_unschedulable\n      or on (node) last_over_time(gpuwarden_node_cordoned{job=\"\
      gpuwarden\"}[30m])\n    ) == 1\n  )\n)\nunless on (node) gpuwarden_node_maintenance{job=\"gpuwarden\"\
      } == 1\n"
    labels:
      severity: critical
  - alert: GPURepeatOffender
    annotations:
      runbook: The node, or the card in the label `card`, has had three incidents in 30 days. This
        can wait for the morning. Run `gpuwarden report`, and compare the causes. If one card keeps
        failing, return it. If different cards of one node do, suspect its power, cooling or baseboard.
      runbook_url: '{{ $externalURL }}/alerts?search=GPURepeatOffender'
      summary: '{{ with $labels.card }}The card {{ . }} in {{ end }}{{ $labels.node }} has had {{
        $value }} incidents in 30 days. Consider replacing it. Next, run: gpuwarden report'
    expr: "max by (job, node, card) (\n  last_over_time(gpuwarden_recent_incidents{job=\"gpuwarden\"\
      }[30m])\n) >= 3\nunless on (node, card) (\n  max by (node) (last_over_time(gpuwarden_recent_incidents{job=\"\
      gpuwarden\", card=\"\"}[30m]))\n  - sum by (node) (\n    last_over_time(gpuwarden_recent_incidents{job=\"\
      gpuwarden\", card!=\"\"}[30m]) >= 3\n  ) < 3\n)\n"
    labels:
      severity: ticket
  - alert: GPUHandoffStuck
    annotations:
      runbook: 'Two hours ago the agent asked for this machine to be replaced, and it is still there.
        The agent does not ask again. Look at the provider''s log, and replace the machine yourself
        if it has refused.


        Karpenter needs its gate `NodeRepair`, and stops when a fifth of a NodePool is unhealthy.
        GKE reports in the label `cloud.google.com/report-and-replace-status`. If the machine is to
        serve again, remove GKE''s taint `cloud.google.com/report-and-replace-failed`.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUHandoffStuck'
      summary: '{{ $labels.node }} was handed off two hours ago, and has not been replaced.'
    expr: "group by (job, node) (\n  gpuwarden_handed_off{job=\"gpuwarden\"} == 1 and gpuwarden_node_unrepairable{job=\"\
      gpuwarden\"} == 1\n)\n"
    for: 2h
    labels:
      severity: warning
  - alert: GPUCudaTestFailed
    annotations:
      runbook: 'The node has failed the CUDA test under `validate.cuda: record`, so it may be in service.
        Put it in maintenance, and run `gpuwarden diag --cuda` *in the pod* once it is empty. If it
        fails again, have the card inspected. If similar nodes fail too, suspect the driver. The alert
        ends when the test passes in a validation, or with `gpuwarden clear NODE`.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUCudaTestFailed'
      summary: '{{ $labels.node }} has failed the CUDA test, which is only recorded.'
    expr: group by (job, node) (gpuwarden_cuda_test_failed{job="gpuwarden"} == 1)
    labels:
      severity: ticket
  - alert: GPUWorkloadBreaksNodes
    annotations:
      runbook: 'One workload has met the same fault on three nodes in turn, so it may be the cause.
        The third node''s drain is waiting for you.


        1. Run `gpuwarden fleet`, which names the workload.

        2. Suspend it or scale it to zero. The nodes then heal as usual.

        3. Tell its owner. A driver bug is likely, so keep the evidence.


        If you think that the hardware is to blame after all, delete the workload''s pod on the waiting
        node.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUWorkloadBreaksNodes'
      summary: '{{ $labels.workload }} seems to carry one fault from node to node. Stop it. To see
        the nodes, run: gpuwarden fleet'
    expr: 'group by (job, workload) (last_over_time(gpuwarden_workload_suspected{job="gpuwarden"}[30m]))

      '
    labels:
      severity: critical
  - alert: GPUJobStalled
    annotations:
      runbook: 'The GPUs of some pods are spinning without working, so their job has probably hung.
        The agents do nothing about it. The metric `gpuwarden_pod_stalled` names the pods.


        Run `gpuwarden job KIND/NAME -n NAMESPACE`. If that names a node, put it in maintenance before
        the job restarts. If it names none, tell the job''s owner. A job that waits on purpose can
        opt out.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUJobStalled'
      summary: 'Pods in {{ $labels.namespace }} whose GPUs spin without working: {{ $value }}. Next,
        run: gpuwarden job KIND/NAME -n {{ $labels.namespace }}'
    expr: count by (job, namespace) (gpuwarden_pod_stalled{job="gpuwarden"})
    labels:
      severity: warning
  - alert: GPUNodeIsolatedTooLong
    annotations:
      runbook: 'The node has been isolated for four hours. `gpuwarden status NODE` shows its step:


        | Step | Do |

        | --- | --- |

        | `waiting` | Repair the node, and run `gpuwarden repaired NODE`. If the agent has lost its
        record of the fault, look for one with `gpuwarden scan` *in the pod* |

        | `queued` | End a forgotten pause with `gpuwarden pause --fleet --end`, or the node''s own.
        Otherwise see the budget and the breaker |

        | `notice`, `drain` | Ask the owners of the remaining pods |

        | `driver`, `settle`, `diagnose` | Run `gpuwarden doctor` *in the pod*, and look at the driver''s
        pod |


        If the node is waiting for parts, `gpuwarden maintenance NODE --why TEXT` ends the alert.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUNodeIsolatedTooLong'
      summary: '{{ $labels.node }} has been isolated for over four hours.'
    expr: "time() - max by (job, node) (\n  last_over_time(gpuwarden_isolation_start_time_seconds{job=\"\
      gpuwarden\"}[30m]) > 0\n) > 4 * 3600\nunless on (node) max_over_time(gpuwarden_node_maintenance{job=\"\
      gpuwarden\"}[1h]) == 1\nunless on (node)\n  last_over_time(gpuwarden_healing_step{job=\"gpuwarden\"\
      , step=\"failed\"}[30m]) == 1\nunless on (node)\n  last_over_time(gpuwarden_build_info{job=\"\
      gpuwarden\", mode=\"observe\"}[30m])\n"
    labels:
      severity: warning
  - alert: GPUHealingFailed
    annotations:
      description: '{{ if printf `node:gpuwarden_reboot:deadline{node="%s"} < time()` $labels.node
        | query -}} It has not come back from its reboot. {{ end -}} {{ with printf `last_over_time(gpuwarden_incident_info{job="gpuwarden",
        node="%s"}[30m])` $labels.node | query -}} {{ (first .).Labels.cause }}. Jobs hit: {{ or (first
        .).Labels.workloads "none known" }}. {{ end -}} Next, run: gpuwarden status {{ $labels.node
        }}'
      runbook: 'The agent has nothing left to try. The node stays isolated, so this can wait unless
        you need its capacity. `gpuwarden status NODE` says why:


        | Why | Do |

        | --- | --- |

        | The drain did not finish | Remove the pods that it names. Healing then continues |

        | The node did not reboot, or has not come back within `repair.timeout` | Power-cycle it.
        Validation then starts |

        | The driver or a diagnostic gave no answer | Fix what `gpuwarden doctor` finds *in the pod*,
        and run `gpuwarden repaired NODE` |

        | No repair helps, or it has needed too many | Have the hardware inspected, as below |


        ```sh gpuwarden maintenance NODE --why "ticket 1234"   # ends this alert gpuwarden diag --level
        3                         # in the pod, for the vendor gpuwarden repaired NODE                          #
        when the hardware is repaired gpuwarden maintenance NODE --end                 # validation
        starts now ```


        If `dcgmi diag` neither passed nor failed, fix the cause and run `gpuwarden repaired NODE`:


        | DCGM error | Do |

        | --- | --- |

        | 29 | Turn persistence mode on |

        | 38, in `nvbandwidth` | Use a DCGM engine of 4.6 or later, or `validate.diag_level: 2` |

        | 40 to 43 | Check cooling and power |

        | 45, 46 | Reseat the card, whose PCIe link is below what DCGM expects |

        | 6, 84, 85 | Reset that GPU, or reboot |


        If throttling or a narrow slot is normal for the machine, give its code the tier `ignore`
        in `dcgm.codes`.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUHealingFailed'
      summary: Healing has failed on {{ $labels.node }}, which needs a person.
    expr: "group by (job, node, burst) (\n  (ALERTS{alertname=\"GPUHealingFailed\"} and on (node)\
      \ node:gpuwarden_healing:failed)\n  or on (node)\n    node:gpuwarden_healing:failed * on (job)\
      \ group_left (burst) job:gpuwarden_burst:label\n)\n"
    labels:
      severity: critical
  - alert: GPUBreakerTripped
    annotations:
      runbook: 'Repairs for one cause have failed on three nodes in a row, or half of a group of NVLink-connected
        nodes is isolated. The agents have stopped draining such nodes, which stay tainted.


        1. Run `gpuwarden fleet`. It names the nodes and what they have in common.

        2. Fix that. Roll back a new driver or kernel, or look at the rack''s switch trays and Fabric
        Manager.

        3. Try the fix on one waiting node: `gpuwarden proceed NODE`.

        4. Let the others continue: `gpuwarden proceed --fleet`. Start here if the failures were unrelated.

        5. Reboot the nodes whose repair had failed, or run `gpuwarden repaired` on them.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUBreakerTripped'
      summary: 'Healing has stopped for {{ $labels.cause }}, which {{ $value }} nodes share {{- with
        $labels.common }} along with {{ . }}{{ end }}. Mend the shared cause, then run: gpuwarden
        proceed --fleet'
    expr: count by (job, cause, common) (gpuwarden_breaker_tripped{job="gpuwarden"} == 1)
    labels:
      severity: critical
  - alert: GPUHighTemp
    annotations:
      runbook: "For five minutes a GPU's core has been over 85 \xB0C, or its memory over 95 \xB0C.\
        \ The agent isolates the node only when the GPU reaches its own slowdown temperature.\n\n\
        If one GPU is hot, suspect its heat sink. If a whole node is, suspect its fans. If several\
        \ nodes are, call the data centre. To take a node out meanwhile, run `gpuwarden maintenance\
        \ NODE --why TEXT`."
      runbook_url: '{{ $externalURL }}/alerts?search=GPUHighTemp'
      summary: "{{ $labels.node }}: the {{ $labels.sensor }} of GPU {{ $labels.gpu }} is at {{ $value\
        \ }} \xB0C."
    expr: "max by (job, node, gpu, sensor) (\n  gpuwarden_gpu_temperature_celsius{job=\"gpuwarden\"\
      , sensor=\"core\"} > 85\n  or gpuwarden_gpu_temperature_celsius{job=\"gpuwarden\", sensor=\"\
      memory\"} > 95\n)\n"
    for: 5m
    labels:
      severity: warning
  - alert: GPUFleetBudgetExhausted
    annotations:
      runbook: 'The alert''s label `limit` says which limit was reached.


        - `max_isolated`: so many nodes are out that further suspect nodes stay in service. Look for
        a shared cause. After a false alarm, tune the check and run `gpuwarden clear` on the nodes.
        Otherwise put the `withheld` nodes in maintenance. Nodes in maintenance count towards the
        limit, so end any that is finished.

        - `max_repairs`: nodes have waited 30 minutes for a repair slot. Wait, or raise `fleet.max_repairs`.
        If a repair is stuck, see its step. A node that never came back keeps its slot for `fleet.lease`.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUFleetBudgetExhausted'
      summary: 'Too many nodes are out. Suspect nodes left in service: {{ $value }}.'
    expr: count by (job) (gpuwarden_isolation_withheld{job="gpuwarden"} == 1)
    for: 5m
    labels:
      limit: max_isolated
      severity: critical
  - alert: GPUFleetBudgetExhausted
    annotations:
      runbook: 'The alert''s label `limit` says which limit was reached.


        - `max_isolated`: so many nodes are out that further suspect nodes stay in service. Look for
        a shared cause. After a false alarm, tune the check and run `gpuwarden clear` on the nodes.
        Otherwise put the `withheld` nodes in maintenance. Nodes in maintenance count towards the
        limit, so end any that is finished.

        - `max_repairs`: nodes have waited 30 minutes for a repair slot. Wait, or raise `fleet.max_repairs`.
        If a repair is stuck, see its step. A node that never came back keeps its slot for `fleet.lease`.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUFleetBudgetExhausted'
      summary: 'Repairs have been queueing for 30 minutes. Nodes waiting: {{ $value }}.'
    expr: count by (job) (gpuwarden_waiting_for_slot{job="gpuwarden"} == 1)
    for: 30m
    labels:
      limit: max_repairs
      severity: warning
  - alert: GPUNodeDegraded
    annotations:
      description: '{{ with printf `gpuwarden_degraded_info{job="gpuwarden", node="%s"}` $labels.node
        | query -}} {{ (first .).Labels.cause }} {{ end -}} Pods on its GPUs: {{ range printf `topk(3,
        group by (namespace, pod) (last_over_time(gpuwarden_gpu_holder{job="gpuwarden", node="%s"}[2m])))`
        $labels.node | query | sortByLabel "pod" -}} {{ .Labels.namespace }}/{{ .Labels.pod }}; {{
        else }}none known. {{ end -}} Next, run: gpuwarden status {{ $labels.node }}'
      runbook: 'For 15 minutes a check has failed that does not isolate. The node still takes pods,
        and may be slowing a job. `gpuwarden status NODE` names the check, and `gpuwarden explain
        CHECK` describes it.


        | Check | Do |

        | --- | --- |

        | `port_down`, `port_flapping`, `port_slower`, `port_below_twins`, `port_errors` | Look at
        the cable and the switch. If the port was unplugged on purpose, run `gpuwarden clear NODE`
        |

        | `gid_lost` | Give the interface its IP address back |

        | `fan`, `power_supply`, `bmc_event` | Replace the part that it names, or restore its power
        |

        | `slow_clock`, `nvlink_flapping`, `peer_access` | Undo any lock on its clocks or power. Otherwise
        take the node into maintenance, and reseat or replace the card |

        | The CUDA test, the RDMA loopback, `adapter_pcie_width` | Reseat the card in maintenance,
        and end that with `--validate` |

        | `thermal_throttling` | See GPUHighTemp |

        | `gpu_unreadable`, `row_remap_pending`, `page_retirement_pending`, `repair_pending` | Reset
        the GPU when it is next free |

        | `gpus_not_allocatable` | Delete the device plugin''s pod on that node |'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUNodeDegraded'
      summary: '{{ $labels.node }} is in service with a failing check, so jobs may run slowly.'
    expr: 'group by (job, node) (gpuwarden_node_degraded{job="gpuwarden"} == 1)

      unless on (node) gpuwarden_node_isolated{job="gpuwarden"} == 1

      '
    for: 15m
    labels:
      severity: warning
  - alert: GPUMonitorBlind
    annotations:
      runbook: For 30 minutes the agent has been unable to read a source, so it may miss a fault.
        `gpuwarden status NODE` names the source, and `gpuwarden doctor` *in the pod* says why. The
        kernel log needs a privileged pod. For NVML, look at the driver's pod, and for a driver upgrade
        that has stalled. For DCGM, look at the engine at `dcgm.address`.
      runbook_url: '{{ $externalURL }}/alerts?search=GPUMonitorBlind'
      summary: The agent on {{ $labels.node }} cannot read one of its sources.
    expr: 'group by (job, node) (gpuwarden_monitor_blind{job="gpuwarden"} == 1)

      unless on (node) gpuwarden_healing_step{job="gpuwarden", step="driver"} == 1

      unless on (node) gpuwarden_node_maintenance{job="gpuwarden"} == 1

      '
    for: 30m
    labels:
      severity: warning
  - alert: GPUBootCheckStuck
    annotations:
      runbook: For an hour the agent has been unable to run its check after boot, or a new node's
        burn-in. A node with a startup taint takes no pods meanwhile. Run `gpuwarden status` and `gpuwarden
        doctor` *in the pod*, and make sure that the driver's and DCGM's pods tolerate the startup
        taint.
      runbook_url: '{{ $externalURL }}/alerts?search=GPUBootCheckStuck'
      summary: The check after boot cannot run on {{ $labels.node }}.
    expr: group by (job, node) (gpuwarden_boot_check_waiting{job="gpuwarden"} == 1)
    for: 1h
    labels:
      severity: warning
  - alert: GPUAgentCannotWriteNode
    annotations:
      runbook: 'For five minutes the API server has refused the agent or not answered it, so a faulty
        node may have no taint. Run `gpuwarden status` *in the pod*, which shows the server''s answer.
        If it shows a fault, cordon the node now.


        If the alert fires on many nodes, look at the API server, and at recent changes to RBAC, admission
        and network policy. It also fires if the cluster will not lift a startup taint, or if the
        Node''s annotations have no room for the agent''s.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUAgentCannotWriteNode'
      summary: The agent on {{ $labels.node }} cannot update its Node, so a taint may fail.
    expr: 'group by (job, node) (gpuwarden_node_synced{job="gpuwarden"} == 0)

      unless on (node) gpuwarden_build_info{job="gpuwarden", mode="observe"}

      '
    for: 5m
    labels:
      severity: warning
  - alert: GPUAgentDown
    annotations:
      runbook: 'Prometheus has not reached this agent for 15 minutes, or longer during a repair or
        maintenance. Nothing may be watching the node''s GPUs.


        ```sh kubectl -n gpuwarden get pods -o wide --field-selector spec.nodeName=NODE kubectl -n
        gpuwarden logs POD --previous ```


        If the pod keeps exiting, its last lines say why. If it is running, check the NetworkPolicy.'
      runbook_url: '{{ $externalURL }}/alerts?search=GPUAgentDown'
      summary: The agent on {{ $labels.node }} does not answer.
    expr: node:gpuwarden_agent:missing
    for: 15m
    labels:
      severity: warning
  - alert: GPUAgentsAbsent
    annotations:
      runbook: For 15 minutes Prometheus has reached no agent, so you get no alert for a new fault.
        Run `kubectl -n gpuwarden get daemonset,pods`. If the pods are running, they still protect
        their nodes, and the problem is the scrape. If there are none, check the DaemonSet's Events
        and node selector. Silence this alert if your cluster scales down to no GPU nodes.
      runbook_url: '{{ $externalURL }}/alerts?search=GPUAgentsAbsent'
      summary: No gpuwarden agent is being scraped, so no GPU alert can fire.
    expr: 'absent(up{job="gpuwarden"})

      or (group by (job) (node:gpuwarden_agent:missing) unless on () up{job="gpuwarden"} == 1)

      '
    for: 15m
    labels:
      severity: critical
  - alert: GPUDrill
    annotations:
      runbook: Someone ran `gpuwarden drill` to test that alerts reach you. Nothing is broken. Tell
        them that it arrived.
      runbook_url: '{{ $externalURL }}/alerts?search=GPUDrill'
      summary: A drill was run on {{ $labels.node }}. Nothing is broken.
    expr: time() - max by (job, node) (gpuwarden_drill_time_seconds{job="gpuwarden"} > 0) < 300
    labels:
      severity: info
