# For `promtool test rules`, which test_alerts.py runs.
rule_files: [../../manifests/chart/files/rules.yaml]
evaluation_interval: 1m
tests:
  - name: a first fatal Xid fires at once, lasts through a reboot, and ends with the fault
    interval: 1m
    input_series:
      - series: gpuwarden_build_info{job="gpuwarden", node="a", mode="heal"}
        values: 1x9 stale _x19 1x9 stale
      - series: gpuwarden_fault_xid{job="gpuwarden", node="a", device="3b", kind="xid", code="79"}
        values: _x5 1x4 stale _x19 1x4 stale
      - series: gpuwarden_fault_open{job="gpuwarden", node="a", device="86", kind="nvml"}
        values: _x6 1x3 stale
    alert_rule_test:
      - {alertname: GPUFatalXid, eval_time: 4m}
      - alertname: GPUFatalXid
        eval_time: 5m
        exp_alerts: &xid_79
          - exp_labels: {job: gpuwarden, node: a, mode: heal, device: 3b, kind: xid, code: "79",
                         severity: critical, burst: "0"}
            exp_annotations:
              summary: "a: fatal Xid 79 on 3b."
              description: "Next, run: gpuwarden status a"
              runbook_url: docs/runbook.md#gpufatalxid
      - {alertname: GPUNodeIsolated, eval_time: 9m}
      - {alertname: GPUFatalXid, eval_time: 10m, exp_alerts: *xid_79}
      - {alertname: GPUFatalXid, eval_time: 29m, exp_alerts: *xid_79}
      - {alertname: GPUFatalXid, eval_time: 34m, exp_alerts: *xid_79}
      - {alertname: GPUFatalXid, eval_time: 35m}
      # A later gap does not bring it back.
      - {alertname: GPUFatalXid, eval_time: 42m}

  - name: an upgrade does not break the alert, and a node that is gone takes it along
    interval: 1m
    input_series:
      - series: gpuwarden_build_info{job="gpuwarden", node="a", mode="heal", version="1"}
        values: 1x2
      - series: gpuwarden_build_info{job="gpuwarden", node="a", mode="heal", version="2"}
        values: _x3 1x6 stale
      - series: gpuwarden_fault_xid{job="gpuwarden", node="a", device="3b", kind="xid", code="79"}
        values: 1x9 stale
    alert_rule_test:
      - {alertname: GPUFatalXid, eval_time: 4m, exp_alerts: *xid_79}
      - {alertname: GPUFatalXid, eval_time: 38m, exp_alerts: *xid_79}
      - {alertname: GPUFatalXid, eval_time: 40m}

  - name: mode observe pages for a fatal Xid, and not for marks that it never makes
    interval: 1m
    input_series:
      - series: gpuwarden_build_info{job="gpuwarden", node="a", mode="observe"}
        values: 1x300
      - series: gpuwarden_fault_xid{job="gpuwarden", node="a", device="c4", kind="sxid", code="1"}
        values: 1x300
      - series: gpuwarden_isolation_start_time_seconds{job="gpuwarden", node="a"}
        values: 1x300
      - series: gpuwarden_node_synced{job="gpuwarden", node="a"}
        values: 0x300
      - series: gpuwarden_build_info{job="gpuwarden", node="b", mode="observe"}
        values: 1x300
      - series: gpuwarden_fault_open{job="gpuwarden", node="b", device="3b", kind="fallen_off_bus"}
        values: 1x300
    alert_rule_test:
      - alertname: GPUFatalXid
        eval_time: 5h
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, mode: observe, device: c4, kind: sxid, code: "1",
                         severity: critical, burst: "0"}
            exp_annotations:
              summary: "a: fatal SXid 1 on c4. The node is still taking pods."
              description: "To keep pods off it, run: kubectl cordon a"
              runbook_url: docs/runbook.md#gpufatalxid
      - alertname: GPUNodeIsolated
        eval_time: 5h
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: b, mode: observe, device: 3b, kind: fallen_off_bus,
                         severity: critical, burst: "0"}
            exp_annotations:
              summary: b would be isolated for fallen_off_bus on 3b.
              description: "To keep pods off it, run: kubectl cordon b"
              runbook_url: docs/runbook.md#gpunodeisolated
      - {alertname: GPUNodeIsolatedTooLong, eval_time: 5h}
      - {alertname: GPUAgentCannotWriteNode, eval_time: 5h}

  - name: a fault that is no Xid has an alert of its own, which also lasts through a reboot
    interval: 1m
    input_series:
      - series: gpuwarden_build_info{job="gpuwarden", node="a", mode="heal"}
        values: 1x9 stale _x9 1x9
      - series: gpuwarden_fault_open{job="gpuwarden", node="a", device="3b", kind="dcgm", code="4"}
        values: 1x9 stale _x9 1x4 stale
    alert_rule_test:
      - {alertname: GPUNodeIsolated, eval_time: 0m}
      - alertname: GPUNodeIsolated
        eval_time: 1m
        exp_alerts: &dcgm_4
          - exp_labels: {job: gpuwarden, node: a, mode: heal, device: 3b, kind: dcgm, code: "4",
                         severity: critical, burst: "0"}
            exp_annotations:
              summary: a is isolated for dcgm 4 on 3b.
              description: "Next, run: gpuwarden status a"
              runbook_url: docs/runbook.md#gpunodeisolated
      - {alertname: GPUFatalXid, eval_time: 1m}
      - {alertname: GPUNodeIsolated, eval_time: 10m, exp_alerts: *dcgm_4}
      - {alertname: GPUNodeIsolated, eval_time: 20m, exp_alerts: *dcgm_4}
      - {alertname: GPUNodeIsolated, eval_time: 25m}

  - name: the alert for a fenced GPU says so
    interval: 1m
    input_series:
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="a", mode="heal"}', values: 1x9}
      - {series: 'gpuwarden_gpu_fenced{job="gpuwarden", node="a", gpu="3b"}', values: 1x9}
      - series: gpuwarden_fault_open{job="gpuwarden", node="a", device="3b", kind="dcgm", code="4"}
        values: 1x9
    alert_rule_test:
      - alertname: GPUNodeIsolated
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, mode: heal, device: 3b, kind: dcgm, code: "4",
                         severity: critical, burst: "0"}
            exp_annotations:
              summary: a has a GPU fenced for dcgm 4 on 3b.
              description: "Next, run: gpuwarden status a"
              runbook_url: docs/runbook.md#gpunodeisolated

  - name: a machine that is not replaced, unless someone has taken it over
    interval: 1m
    input_series:
      - {series: 'gpuwarden_handed_off{job="gpuwarden", node="a"}', values: 1x130}
      - {series: 'gpuwarden_node_unrepairable{job="gpuwarden", node="a"}', values: 1x125 0x5}
    alert_rule_test:
      - {alertname: GPUHandoffStuck, eval_time: 119m}
      - alertname: GPUHandoffStuck
        eval_time: 121m
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, severity: warning}
            exp_annotations:
              summary: a was handed off two hours ago, and has not been replaced.
              runbook_url: docs/runbook.md#gpuhandoffstuck
      - {alertname: GPUHandoffStuck, eval_time: 127m}

  - name: a CUDA test that is only recorded is a ticket
    interval: 1m
    input_series:
      - {series: 'gpuwarden_cuda_test_failed{job="gpuwarden", node="a"}', values: 0 1 0}
    alert_rule_test:
      - {alertname: GPUCudaTestFailed, eval_time: 0m}
      - alertname: GPUCudaTestFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, severity: ticket}
            exp_annotations:
              summary: a has failed the CUDA test, which is only recorded.
              runbook_url: docs/runbook.md#gpucudatestfailed

  - name: a hung job has one alert, however many of its pods spin
    interval: 1m
    input_series:
      - {series: 'gpuwarden_pod_stalled{job="gpuwarden", node="a", namespace="lab", pod="p0"}', values: _ 1x3 stale}
      - {series: 'gpuwarden_pod_stalled{job="gpuwarden", node="b", namespace="lab", pod="p1"}', values: _ 1x3 stale}
    alert_rule_test:
      - {alertname: GPUJobStalled, eval_time: 0m}
      - alertname: GPUJobStalled
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: gpuwarden, namespace: lab, severity: warning}
            exp_annotations:
              summary: >-
                Pods in lab whose GPUs spin without working: 2. Next, run: gpuwarden job KIND/NAME -n lab
              runbook_url: docs/runbook.md#gpujobstalled
      - {alertname: GPUJobStalled, eval_time: 5m}

  - name: a workload that breaks nodes has one alert, which lasts through their reboots
    interval: 1m
    input_series:
      - {series: 'gpuwarden_workload_suspected{job="gpuwarden", node="a", workload="lab/Job/x"}', values: _ 1 stale}
      - {series: 'gpuwarden_workload_suspected{job="gpuwarden", node="b", workload="lab/Job/x"}', values: _ 1 stale}
    alert_rule_test:
      - {alertname: GPUWorkloadBreaksNodes, eval_time: 0m}
      - alertname: GPUWorkloadBreaksNodes
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: gpuwarden, workload: lab/Job/x, severity: critical}
            exp_annotations:
              summary: >-
                lab/Job/x seems to carry one fault from node to node. Stop it.
                To see the nodes, run: gpuwarden fleet
              runbook_url: docs/runbook.md#gpuworkloadbreaksnodes
      - {alertname: GPUWorkloadBreaksNodes, eval_time: 32m}

  - name: an incident has one alert, whatever else it brings, and none in maintenance
    interval: 1m
    input_series:
      - series: gpuwarden_build_info{job="gpuwarden", node="a", mode="heal"}
        values: 1x30
      - series: gpuwarden_node_isolated{job="gpuwarden", node="a"}
        values: 1x19 0x10
      - series: gpuwarden_fault_xid{job="gpuwarden", node="a", device="3b", kind="xid", code="79"}
        values: 1x4 stale
      - series: gpuwarden_fault_xid{job="gpuwarden", node="a", device="86", kind="xid", code="74"}
        values: 1x9 stale
      - series: gpuwarden_fault_secondary{job="gpuwarden", node="a", device="86"}
        values: 1x4 stale
      - series: gpuwarden_fault_open{job="gpuwarden", node="a", device="a1", kind="nvml"}
        values: _x10 1x5 stale
      - series: gpuwarden_build_info{job="gpuwarden", node="maintained", mode="heal"}
        values: 1x30
      - series: gpuwarden_node_maintenance{job="gpuwarden", node="maintained"}
        values: 1x30
      - series: gpuwarden_fault_xid{job="gpuwarden", node="maintained", device="3b", code="79"}
        values: 1x30
      - series: gpuwarden_fault_open{job="gpuwarden", node="maintained", device="3b", code="79"}
        values: 1x30
    alert_rule_test:
      - {alertname: GPUFatalXid, eval_time: 1m, exp_alerts: *xid_79}
      - {alertname: GPUFatalXid, eval_time: 8m, exp_alerts: *xid_79}
      - {alertname: GPUFatalXid, eval_time: 14m, exp_alerts: *xid_79}
      - {alertname: GPUNodeIsolated, eval_time: 14m}
      - {alertname: GPUFatalXid, eval_time: 20m}

  - name: an Xid on a node that has already alerted does not page again
    interval: 1m
    input_series:
      - series: gpuwarden_build_info{job="gpuwarden", node="a", mode="heal"}
        values: 1x20
      - series: gpuwarden_node_isolated{job="gpuwarden", node="a"}
        values: 1x20
      - series: gpuwarden_fault_open{job="gpuwarden", node="a", device="3b", kind="dcgm", code="4"}
        values: 1x20
      - series: gpuwarden_fault_xid{job="gpuwarden", node="a", device="3b", kind="xid", code="48"}
        values: _x5 1x15
    alert_rule_test:
      - {alertname: GPUFatalXid, eval_time: 10m}
      - {alertname: GPUNodeIsolated, eval_time: 10m, exp_alerts: *dcgm_4}

  - name: the end of a maintenance does not page for a fault that has paged, or has been repaired
    interval: 1m
    input_series:
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="a", mode="heal"}', values: 1x20}
      - {series: 'gpuwarden_node_isolated{job="gpuwarden", node="a"}', values: 1x20}
      - {series: 'gpuwarden_node_maintenance{job="gpuwarden", node="a"}', values: 0x4 1x4 0x10}
      - series: gpuwarden_fault_xid{job="gpuwarden", node="a", device="3b", kind="xid", code="79"}
        values: 1x20
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="b", mode="heal"}', values: 1x20}
      - {series: 'gpuwarden_node_isolated{job="gpuwarden", node="b"}', values: 1x20}
      - {series: 'gpuwarden_node_maintenance{job="gpuwarden", node="b"}', values: 1x9 0x10}
      - series: gpuwarden_healing_step{job="gpuwarden", node="b", step="settle"}
        values: 0x9 1x10
      - series: gpuwarden_fault_xid{job="gpuwarden", node="b", device="3b", kind="xid", code="79"}
        values: 1x20
    alert_rule_test:
      - {alertname: GPUFatalXid, eval_time: 4m, exp_alerts: *xid_79}
      - {alertname: GPUFatalXid, eval_time: 6m}
      - {alertname: GPUFatalXid, eval_time: 12m}

  - name: a fault that outlasts the maintenance in which it was found pages then
    interval: 1m
    input_series:
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="a", mode="heal"}', values: 1x20}
      - {series: 'gpuwarden_node_isolated{job="gpuwarden", node="a"}', values: 1x20}
      - {series: 'gpuwarden_node_maintenance{job="gpuwarden", node="a"}', values: 1x9 0x10}
      - series: gpuwarden_fault_xid{job="gpuwarden", node="a", device="3b", kind="xid", code="79"}
        values: 1x20
    alert_rule_test:
      - {alertname: GPUFatalXid, eval_time: 9m}
      - {alertname: GPUFatalXid, eval_time: 10m, exp_alerts: *xid_79}

  - name: a fault that flaps is one alert, and a blip is none
    interval: 1m
    input_series:
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="a", mode="heal"}', values: 1x30}
      - series: gpuwarden_node_isolated{job="gpuwarden", node="a"}
        values: 1x3 0x2 1x1 0x10 1 0x9
      - series: gpuwarden_incident_may_reopen{job="gpuwarden", node="a"}
        values: 0x3 1x2 0x1 1x4 0x5 0 1x4 0x4
      - series: gpuwarden_fault_open{job="gpuwarden", node="a", device="3b", kind="dcgm", code="4"}
        values: 1x3 stale _x2 1x1 stale _x10 1 stale
    alert_rule_test:
      - {alertname: GPUNodeIsolated, eval_time: 5m, exp_alerts: *dcgm_4}
      - {alertname: GPUNodeIsolated, eval_time: 7m, exp_alerts: *dcgm_4}
      - {alertname: GPUNodeIsolated, eval_time: 13m, exp_alerts: *dcgm_4}
      - {alertname: GPUNodeIsolated, eval_time: 14m}
      - {alertname: GPUNodeIsolated, eval_time: 22m}

  - name: the third incident in 30 days raises a ticket, which lasts through a reboot
    interval: 1m
    input_series:
      - series: gpuwarden_recent_incidents{job="gpuwarden", node="a", card="165"}
        values: 2x4 3x4 stale _x9 3x4
      - series: gpuwarden_recent_incidents{job="gpuwarden", node="a"}
        values: 2x4 3x20
    alert_rule_test:
      - {alertname: GPURepeatOffender, eval_time: 4m}
      - alertname: GPURepeatOffender
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, card: "165", severity: ticket}
            exp_annotations:
              summary: "The card 165 in a has had 3 incidents in 30 days. Consider replacing it.
                Next, run: gpuwarden report"
              runbook_url: docs/runbook.md#gpurepeatoffender

  - name: four hours out is too long, unless a person has the node or has been called
    interval: 1m
    input_series:
      - series: gpuwarden_isolation_start_time_seconds{job="gpuwarden", node="a"}
        values: 60x244 stale _x14 60x4 0x10
      - series: gpuwarden_isolation_start_time_seconds{job="gpuwarden", node="well"}
        values: 0x300
      - series: gpuwarden_isolation_start_time_seconds{job="gpuwarden", node="maintained"}
        values: 60x300
      - series: gpuwarden_node_maintenance{job="gpuwarden", node="maintained"}
        values: 1x230 0x70
      - series: gpuwarden_isolation_start_time_seconds{job="gpuwarden", node="failed"}
        values: 60x300
      - series: gpuwarden_healing_step{job="gpuwarden", node="failed", step="failed"}
        values: 1x300
    alert_rule_test:
      - {alertname: GPUNodeIsolatedTooLong, eval_time: 4h}
      - alertname: GPUNodeIsolatedTooLong
        eval_time: 4h2m
        exp_alerts: &too_long
          - exp_labels: {job: gpuwarden, node: a, severity: warning}
            exp_annotations:
              summary: a has been isolated for over four hours.
              runbook_url: docs/runbook.md#gpunodeisolatedtoolong
      - {alertname: GPUNodeIsolatedTooLong, eval_time: 4h15m, exp_alerts: *too_long}
      - {alertname: GPUNodeIsolatedTooLong, eval_time: 4h30m}

  - name: failed healing fires until a person takes the node
    interval: 1m
    input_series:
      - series: gpuwarden_healing_step{job="gpuwarden", node="a", step="failed"}
        values: 0x4 1x4 stale _x9 1x20
      - series: gpuwarden_healing_step{job="gpuwarden", node="a", step="drain"}
        values: 1x4 0x4
      - series: gpuwarden_node_maintenance{job="gpuwarden", node="a"}
        values: 0x9 stale _x9 0x9 1x10
    alert_rule_test:
      - {alertname: GPUHealingFailed, eval_time: 4m}
      - alertname: GPUHealingFailed
        eval_time: 5m
        exp_alerts: &failed
          - exp_labels: {job: gpuwarden, node: a, severity: critical, burst: "300"}
            exp_annotations:
              summary: Healing has failed on a, which needs a person.
              description: "Next, run: gpuwarden status a"
              runbook_url: docs/runbook.md#gpuhealingfailed
      - {alertname: GPUHealingFailed, eval_time: 19m, exp_alerts: *failed}
      - {alertname: GPUHealingFailed, eval_time: 30m}

  - name: each sensor has its limit, and a change of pod does not start the clock again
    interval: 1m
    input_series:
      - series: gpuwarden_gpu_temperature_celsius{job="gpuwarden", node="a", gpu="3b",
          sensor="core", pod="one"}
        values: 86x2 stale
      - series: gpuwarden_gpu_temperature_celsius{job="gpuwarden", node="a", gpu="3b",
          sensor="core", pod="two"}
        values: _x3 86x2 85x10
      - series: gpuwarden_gpu_temperature_celsius{job="gpuwarden", node="a", gpu="3b",
          sensor="memory"}
        values: 95x5 96x10
    alert_rule_test:
      - {alertname: GPUHighTemp, eval_time: 4m}
      - alertname: GPUHighTemp
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, gpu: 3b, sensor: core, severity: warning}
            exp_annotations:
              summary: "a: the core of GPU 3b is at 86 °C."
              runbook_url: docs/runbook.md#gpuhightemp
      - alertname: GPUHighTemp
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, gpu: 3b, sensor: memory, severity: warning}
            exp_annotations:
              summary: "a: the memory of GPU 3b is at 96 °C."
              runbook_url: docs/runbook.md#gpuhightemp

  - name: each limit of the budget makes one alert for the whole fleet
    interval: 1m
    input_series:
      - {series: 'gpuwarden_isolation_withheld{job="gpuwarden", node="a"}', values: 1x9 0x30}
      - {series: 'gpuwarden_isolation_withheld{job="gpuwarden", node="b"}', values: 1x9 0x30}
      - {series: 'gpuwarden_waiting_for_slot{job="gpuwarden", node="a"}', values: 1x19 0x20}
      - {series: 'gpuwarden_waiting_for_slot{job="gpuwarden", node="b"}', values: 0x9 1x25 0x4}
    alert_rule_test:
      - {alertname: GPUFleetBudgetExhausted, eval_time: 4m}
      - alertname: GPUFleetBudgetExhausted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: gpuwarden, limit: max_isolated, severity: critical}
            exp_annotations:
              summary: "Too many nodes are out. Suspect nodes left in service: 2."
              runbook_url: docs/runbook.md#gpufleetbudgetexhausted
      - {alertname: GPUFleetBudgetExhausted, eval_time: 29m}
      - alertname: GPUFleetBudgetExhausted
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: gpuwarden, limit: max_repairs, severity: warning}
            exp_annotations:
              summary: "Repairs have been queueing for 30 minutes. Nodes waiting: 1."
              runbook_url: docs/runbook.md#gpufleetbudgetexhausted
      - {alertname: GPUFleetBudgetExhausted, eval_time: 36m}

  - name: blindness fires, but not for a slow boot, a repair or maintenance
    interval: 1m
    input_series:
      - {series: 'gpuwarden_monitor_blind{job="gpuwarden", node="a"}', values: 1x30}
      - {series: 'gpuwarden_monitor_blind{job="gpuwarden", node="booting"}', values: 1x20 0x9}
      - {series: 'gpuwarden_monitor_blind{job="gpuwarden", node="repaired"}', values: 1x30}
      - series: gpuwarden_healing_step{job="gpuwarden", node="repaired", step="driver"}
        values: 1x30
      - {series: 'gpuwarden_monitor_blind{job="gpuwarden", node="maintained"}', values: 1x30}
      - {series: 'gpuwarden_node_maintenance{job="gpuwarden", node="maintained"}', values: 1x30}
    alert_rule_test:
      - {alertname: GPUMonitorBlind, eval_time: 29m}
      - alertname: GPUMonitorBlind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, severity: warning}
            exp_annotations:
              summary: The agent on a cannot read one of its sources.
              runbook_url: docs/runbook.md#gpumonitorblind

  - name: a degraded node raises a ticket, unless that passes or the node is out anyway
    interval: 1m
    input_series:
      - {series: 'gpuwarden_node_degraded{job="gpuwarden", node="a"}', values: 1x15}
      - {series: 'gpuwarden_node_degraded{job="gpuwarden", node="brief"}', values: 1x9 0x5}
      - {series: 'gpuwarden_node_degraded{job="gpuwarden", node="out"}', values: 1x15}
      - {series: 'gpuwarden_node_isolated{job="gpuwarden", node="out"}', values: 1x15}
    alert_rule_test:
      - {alertname: GPUNodeDegraded, eval_time: 14m}
      - alertname: GPUNodeDegraded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, severity: warning}
            exp_annotations:
              summary: a is in service with a failing check, so jobs may run slowly.
              description: "Pods on its GPUs: none known. Next, run: gpuwarden status a"
              runbook_url: docs/runbook.md#gpunodedegraded

  - name: a breaker pages once for all the nodes that share its cause
    interval: 1m
    input_series:
      - series: gpuwarden_breaker_tripped{job="gpuwarden", node="a", cause="Xid 119", common="GPU X"}
        values: _ 1x2 stale
      - series: gpuwarden_breaker_tripped{job="gpuwarden", node="b", cause="Xid 119", common="GPU X"}
        values: _ 1x2 stale
    alert_rule_test:
      - {alertname: GPUBreakerTripped, eval_time: 0m}
      - alertname: GPUBreakerTripped
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: gpuwarden, cause: Xid 119, common: GPU X, severity: critical}
            exp_annotations:
              summary: >-
                Healing has stopped for Xid 119, which 2 nodes share along with GPU X.
                Mend the shared cause, then run: gpuwarden proceed --fleet
              runbook_url: docs/runbook.md#gpubreakertripped
      - {alertname: GPUBreakerTripped, eval_time: 4m}

  - name: a check after boot may wait for an hour
    interval: 1m
    input_series:
      - {series: 'gpuwarden_boot_check_waiting{job="gpuwarden", node="a"}', values: 1x60}
      - {series: 'gpuwarden_boot_check_waiting{job="gpuwarden", node="b"}', values: 1x29 0x30}
    alert_rule_test:
      - {alertname: GPUBootCheckStuck, eval_time: 59m}
      - alertname: GPUBootCheckStuck
        eval_time: 1h
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, severity: warning}
            exp_annotations:
              summary: The check after boot cannot run on a.
              runbook_url: docs/runbook.md#gpubootcheckstuck

  - name: a Node that stays unwritten fires, and a short outage does not
    interval: 1m
    input_series:
      - {series: 'gpuwarden_node_synced{job="gpuwarden", node="a"}', values: 0x5}
      - {series: 'gpuwarden_node_synced{job="gpuwarden", node="b"}', values: 0x3 1 1}
    alert_rule_test:
      - {alertname: GPUAgentCannotWriteNode, eval_time: 4m}
      - alertname: GPUAgentCannotWriteNode
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: gpuwarden, node: a, severity: warning}
            exp_annotations:
              summary: The agent on a cannot update its Node, so a taint may fail.
              runbook_url: docs/runbook.md#gpuagentcannotwritenode

  - name: an agent is down, unless it is rebooting for a repair or is in maintenance
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwarden", node="well"}', values: 1x30}
      - {series: 'up{job="gpuwarden", node="a"}', values: 1 1 0x28}
      # A reboot that is over excuses nothing.
      - {series: 'gpuwarden_healing_step{job="gpuwarden", node="a", step="reboot"}', values: 1 0}
      - {series: 'up{job="gpuwarden", node="b"}', values: 1 1 0x28}
      - {series: 'gpuwarden_healing_step{job="gpuwarden", node="b", step="reboot"}', values: 0 1}
      - {series: 'up{job="gpuwarden", node="c"}', values: 1 1 0x28}
      - {series: 'gpuwarden_healing_step{job="gpuwarden", node="c", step="drain"}', values: 0 1}
      - {series: 'up{job="gpuwarden", node="d"}', values: 1 1 0x28}
      - {series: 'gpuwarden_node_maintenance{job="gpuwarden", node="d"}', values: 0 1}
    alert_rule_test:
      - {alertname: GPUAgentDown, eval_time: 16m}
      - alertname: GPUAgentDown
        eval_time: 17m
        exp_alerts: &down
          - exp_labels: {job: gpuwarden, node: a, severity: warning}
            exp_annotations:
              summary: The agent on a does not answer.
              runbook_url: docs/runbook.md#gpuagentdown
      - {alertname: GPUAgentDown, eval_time: 30m, exp_alerts: *down}
      - {alertname: GPUAgentsAbsent, eval_time: 30m}

  - name: a dead node pages in three minutes, and a node that is Ready, cordoned or gone does not
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwarden", node="a"}', values: 1x9 0x59 1x9}
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="a"}', values: 1x9 stale _x59 1x9}
      - series: gpuwarden_gpu_holder{job="gpuwarden", node="a", namespace="lab", pod="train-0"}
        values: 1x9 stale
      - {series: 'up{job="kubelet", node="a", instance="10.0.0.1:10250"}', values: 1x9 0x59 1x9}
      - {series: 'up{job="ipmi", node="a", instance="a"}', values: 1x79}
      - {series: 'up{job="gpuwarden", node="ready"}', values: 1x9 0x59}
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="ready"}', values: 1x9 stale}
      - series: kube_node_status_condition{node="ready", condition="Ready", status="true"}
        values: 1x69
      - {series: 'up{job="gpuwarden", node="cordoned"}', values: 1x9 0x59}
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="cordoned"}', values: 1x9 stale}
      - {series: 'kube_node_spec_unschedulable{node="cordoned"}', values: 1x69}
      - {series: 'up{job="gpuwarden", node="scaled-down"}', values: 1x9 0 stale}
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="scaled-down"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: GPUNodeDown, eval_time: 11m}
      - alertname: GPUNodeDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: &dead {job: gpuwarden, node: a, severity: critical, burst: "600"}
            exp_annotations:
              summary: a has stopped answering, and may have crashed.
              description: "Pods on its GPUs: lab/train-0; Next, run: gpuwarden status a"
              runbook_url: docs/runbook.md#gpunodedown
      - alertname: GPUNodeDown
        eval_time: 69m
        exp_alerts:
          - exp_labels: *dead
            exp_annotations:
              summary: a has stopped answering, and may have crashed.
              description: "Pods on its GPUs: none known. Next, run: gpuwarden status a"
              runbook_url: docs/runbook.md#gpunodedown
      - {alertname: GPUNodeDown, eval_time: 71m}

  - name: with no kube-state-metrics, a kubelet that answers or the agent's last word spares a node
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwarden", node="operator"}', values: 1x9 0x59}
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="operator"}', values: 1x9 stale}
      - {series: 'up{job="kubelet", node="operator", instance="10.0.0.2:10250"}', values: 1x69}
      - {series: 'up{job="kubelet", node="had-that-address", instance="10.0.0.2:10250"}', values: 0x69}
      - {series: 'up{job="gpuwarden", node="plain"}', values: 1x9 0x59}
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="plain"}', values: 1x9 stale}
      - {series: 'up{job="kubernetes-nodes", instance="plain"}', values: 1x69}
      - {series: 'up{job="gpuwarden", node="cordoned"}', values: 1x9 0x59}
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="cordoned"}', values: 1x9 stale}
      - {series: 'gpuwarden_node_cordoned{job="gpuwarden", node="cordoned"}', values: 0x8 1 stale}
      - {series: 'up{job="gpuwarden", node="a"}', values: 1x9 0x59}
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="a"}', values: 1x9 stale}
      - {series: 'gpuwarden_node_cordoned{job="gpuwarden", node="a"}', values: 1x8 0 stale}
    alert_rule_test:
      - alertname: GPUNodeDown
        eval_time: 13m
        exp_alerts: &only_the_agent
          - exp_labels: *dead
            exp_annotations:
              summary: >-
                The agent on a has stopped answering. Prometheus has nothing else that shows
                whether the node is down.
              description: "Pods on its GPUs: none known. Next, run: gpuwarden status a"
              runbook_url: docs/runbook.md#gpunodedown
      - {alertname: GPUNodeDown, eval_time: 60m, exp_alerts: *only_the_agent}

  - name: a reboot of ours pages only once it is overdue, and goes on until the node is back
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwarden", node="a"}', values: 1x4 0x59 1x4}
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="a"}', values: 1x4 stale _x59 1x4}
      - {series: 'gpuwarden_repair_timeout_seconds{job="gpuwarden", node="a"}', values: 900x4 stale}
      - {series: 'gpuwarden_healing_step{job="gpuwarden", node="a", step="drain"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: GPUNodeDown, eval_time: 19m}
      - {alertname: GPUHealingFailed, eval_time: 19m}
      - alertname: GPUHealingFailed
        eval_time: 20m
        exp_alerts: &overdue
          - exp_labels: {job: gpuwarden, node: a, severity: critical, burst: "1200"}
            exp_annotations:
              summary: Healing has failed on a, which needs a person.
              description: "It has not come back from its reboot. Next, run: gpuwarden status a"
              runbook_url: docs/runbook.md#gpuhealingfailed
      - {alertname: GPUHealingFailed, eval_time: 64m, exp_alerts: *overdue}
      - {alertname: GPUNodeDown, eval_time: 64m}
      - {alertname: GPUHealingFailed, eval_time: 65m}

  - name: nodes that fail within five minutes share a burst, and a later one has its own
    interval: 1m
    input_series:
      - {series: 'gpuwarden_build_info{job="gpuwarden", node="a"}', values: 1x20}
      - {series: 'gpuwarden_healing_step{job="gpuwarden", node="a", step="failed"}', values: 0 1x19}
      - {series: 'gpuwarden_healing_step{job="gpuwarden", node="b", step="failed"}', values: 0x4 1x15}
      - {series: 'gpuwarden_healing_step{job="gpuwarden", node="c", step="failed"}', values: 0x9 1x10}
    promql_expr_test:
      - expr: count by (burst) (ALERTS{alertname="GPUHealingFailed"})
        eval_time: 20m
        exp_samples: [{labels: '{burst="60"}', value: 2}, {labels: '{burst="600"}', value: 1}]
    alert_rule_test: []

  - name: no agent is found at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x15}
    alert_rule_test:
      - {alertname: GPUAgentsAbsent, eval_time: 14m}
      - alertname: GPUAgentsAbsent
        eval_time: 15m
        exp_alerts: &absent
          - exp_labels: {job: gpuwarden, severity: critical}
            exp_annotations:
              summary: No gpuwarden agent is being scraped, so no GPU alert can fire.
              runbook_url: docs/runbook.md#gpuagentsabsent

  - name: the only node may reboot for a repair, but has to come back
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwarden", node="a"}', values: 1 0x50}
      - series: gpuwarden_healing_step{job="gpuwarden", node="a", step="reboot"}
        values: 1 stale
    alert_rule_test:
      - {alertname: GPUAgentDown, eval_time: 44m}
      - {alertname: GPUAgentsAbsent, eval_time: 44m}
      - {alertname: GPUAgentDown, eval_time: 46m, exp_alerts: *down}
      - {alertname: GPUAgentsAbsent, eval_time: 46m, exp_alerts: *absent}

  - name: a drill fires for five minutes
    interval: 1m
    input_series:
      - {series: 'gpuwarden_drill_time_seconds{job="gpuwarden", node="a"}', values: 0 0 120x10}
    alert_rule_test:
      - {alertname: GPUDrill, eval_time: 1m}
      - alertname: GPUDrill
        eval_time: 2m
        exp_alerts: &drill
          - exp_labels: {job: gpuwarden, node: a, severity: info}
            exp_annotations:
              summary: A drill was run on a. Nothing is broken.
              runbook_url: docs/runbook.md#gpudrill
      - {alertname: GPUDrill, eval_time: 6m, exp_alerts: *drill}
      - {alertname: GPUDrill, eval_time: 7m}
