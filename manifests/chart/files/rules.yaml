# For series with job="gpuwarden" and the label node. docs/monitoring.md has the scrape config.
#
# The rules read gauges of the agent's saved state. A counter would miss a first Xid, forget it in a
# reboot, and page for old lines on the day of the install.
#
# Only the severity critical is meant for a pager. The kube_node series are those of
# kube-state-metrics, and the rules work without them.
groups:
  - name: gpuwarden
    rules:
      # Silent for up to 30 minutes, as in a reboot. A fault's alert carries itself over that gap,
      # since to resolve and fire again would page twice.
      - record: node:gpuwarden_agent:away
        expr: |
          group by (job, node) (last_over_time(gpuwarden_build_info{job="gpuwarden"}[30m]))
          unless on (node) gpuwarden_build_info{job="gpuwarden"}

      # Silent with no excuse. A reboot can begin between two scrapes, so the steps that lead up to
      # it excuse a node too.
      - record: node:gpuwarden_agent:missing
        expr: |
          group by (job, node) (up{job="gpuwarden"})
          unless on (node) up{job="gpuwarden"} == 1
          unless on (node) last_over_time(
            gpuwarden_healing_step{job="gpuwarden", step=~"notice|queued|drain|reset|reboot"}[30m]
          ) == 1
          unless on (node) last_over_time(gpuwarden_node_maintenance{job="gpuwarden"}[2h]) == 1

      # 1 if the machine runs, by its Node or else by its kubelet's scrape. Absent if nothing tells.
      # Other jobs with a node's name will not do, since one may be the exporter of its BMC.
      - record: node:gpuwarden_machine:up
        expr: |
          max by (node) (kube_node_status_condition{condition="Ready", status="true"})
          or max by (node) (up{job="kubelet", node!=""})
          or max by (node) (label_replace(
            up{job=~"kubelet|kubernetes-(nodes|cadvisor|nodes-cadvisor)", node=""},
            "node", "$1", "instance", "(.+)"
          ))

      # While a repair is under way, the time by which the agent must be heard from again.
      - record: node:gpuwarden_reboot:deadline
        expr: |
          max by (job, node) (
            time() + gpuwarden_repair_timeout_seconds{job="gpuwarden"}
              and on (node)
                gpuwarden_healing_step{job="gpuwarden", step=~"notice|queued|drain|reset|reboot"} == 1
            or node:gpuwarden_reboot:deadline
              and on (node) (node:gpuwarden_agent:away or up{job="gpuwarden"} == 0)
              unless on (node) gpuwarden_build_info{job="gpuwarden"}
          )
          unless on (node) gpuwarden_node_maintenance{job="gpuwarden"} == 1

      - record: node:gpuwarden_healing:failed
        expr: |
          group by (job, node) (
            last_over_time(gpuwarden_healing_step{job="gpuwarden", step="failed"}[30m]) == 1
            or node:gpuwarden_reboot:deadline < time()
              unless on (node) node:gpuwarden_machine:up == 1
          )
          unless on (node) last_over_time(gpuwarden_node_maintenance{job="gpuwarden"}[30m]) == 1

      # An incident has one alert: the first that fires stays as it is until the incident is over.
      - record: node:gpuwarden_incident:goes_on
        expr: |
          group by (job, node) (
            gpuwarden_node_isolated{job="gpuwarden"} == 1
            or gpuwarden_gpu_fenced{job="gpuwarden"}
            or gpuwarden_fault_open{job="gpuwarden"}
            or gpuwarden_fault_xid{job="gpuwarden"}
            or node:gpuwarden_agent:away
            or (gpuwarden_incident_may_reopen{job="gpuwarden"} == 1 or up{job="gpuwarden"} == 0)
              and on (node) node:gpuwarden_incident:known
          )

      # No alert starts once one has fired, or for a fault that was repaired in maintenance.
      - record: node:gpuwarden_incident:known
        expr: |
          group by (job, node) (
            ALERTS{alertname=~"GPUFatalXid|GPUNodeIsolated|GPUNodeDown", alertstate="firing"}
            or node:gpuwarden_incident:known
            or gpuwarden_healing_step{job="gpuwarden", step=~"driver|settle|diagnose"} == 1
              and on (node) max_over_time(gpuwarden_node_maintenance{job="gpuwarden"}[30m]) == 1
          )
          and on (node) node:gpuwarden_incident:goes_on

      # Nodes that fail within five minutes of the first are one burst, and so one page. To group by
      # the alert's name would fold next week's fault into a page that is still open.
      - record: job:gpuwarden_burst:start
        expr: |
          job:gpuwarden_burst:start > time() - 300
          or on (job) (time() - time() % 1) * group by (job) (
            (gpuwarden_fault_open{job="gpuwarden"} or node:gpuwarden_agent:missing)
              unless on (node) node:gpuwarden_incident:known
              unless on (node) gpuwarden_node_maintenance{job="gpuwarden"} == 1
            or node:gpuwarden_healing:failed unless on (node) ALERTS{alertname="GPUHealingFailed"}
          )

      - record: job:gpuwarden_burst:label
        expr: |
          count_values by (job) ("burst",
            job:gpuwarden_burst:start
            or on (job) 0 * group by (job) (up{job="gpuwarden"} or gpuwarden_build_info{job="gpuwarden"})
          )

      # In mode observe too, where the broken GPU goes on taking pods.
      - alert: GPUFatalXid
        expr: |
          group by (job, node, mode, device, kind, code, burst) (
            (ALERTS{alertname="GPUFatalXid"} and on (node) node:gpuwarden_incident:goes_on)
            or on (node) (
              gpuwarden_fault_xid{job="gpuwarden"} * on (node) group_left (mode)
                topk by (node) (1, gpuwarden_build_info{job="gpuwarden"})
                * on (job) group_left (burst) job:gpuwarden_burst:label
              unless on (node, device) gpuwarden_fault_secondary{job="gpuwarden"}
              unless on (node) node:gpuwarden_incident:known
            )
          )
          unless on (node) gpuwarden_node_maintenance{job="gpuwarden"} == 1
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.node }}: fatal {{ if eq $labels.kind "sxid" }}SXid{{ else }}Xid{{ end }}
            {{ $labels.code }} on {{ $labels.device }}.
            {{- if eq $labels.mode "observe" }} The node is still taking pods.{{ end }}
          description: >-
            {{ with printf `gpuwarden_incident_info{job="gpuwarden", node="%s"}` $labels.node | query -}}
            {{ (first .).Labels.cause }}.
            Jobs hit: {{ or (first .).Labels.workloads "none known" }}. {{ end -}}
            {{ if eq $labels.mode "observe" }}To keep pods off it, run: kubectl cordon
            {{- else }}Next, run: gpuwarden status{{ end }} {{ $labels.node }}
          runbook_url: "docs/runbook.md#gpufatalxid"

      # For an incident with no Xid. It waits a minute, since an Xid may yet explain it.
      - alert: GPUNodeIsolated
        expr: |
          group by (job, node, mode, device, kind, code, burst) (
            (ALERTS{alertname="GPUNodeIsolated"} and on (node) node:gpuwarden_incident:goes_on)
            or on (node) (
              gpuwarden_fault_open{job="gpuwarden"} * on (node) group_left (mode)
                topk by (node) (1, gpuwarden_build_info{job="gpuwarden"})
                * on (job) group_left (burst) job:gpuwarden_burst:label
              unless on (node, device) gpuwarden_fault_secondary{job="gpuwarden"}
              unless on (node) node:gpuwarden_incident:known
            )
          )
          unless on (node) ALERTS{alertname="GPUFatalXid"}
          unless on (node) gpuwarden_node_maintenance{job="gpuwarden"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.node }} {{ if eq $labels.mode "observe" }}would be isolated
            {{- else if printf `gpuwarden_gpu_fenced{job="gpuwarden", node="%s"}` $labels.node | query -}}
            has a GPU fenced{{ else }}is isolated{{ end }}
            for {{ $labels.kind }}{{ with $labels.code }} {{ . }}{{ end }}
            on {{ $labels.device }}.
          description: >-
            {{ with printf `gpuwarden_incident_info{job="gpuwarden", node="%s"}` $labels.node | query -}}
            {{ (first .).Labels.cause }}.
            Jobs hit: {{ or (first .).Labels.workloads "none known" }}. {{ end -}}
            {{ if eq $labels.mode "observe" }}To keep pods off it, run: kubectl cordon
            {{- else }}Next, run: gpuwarden status{{ end }} {{ $labels.node }}
          runbook_url: "docs/runbook.md#gpunodeisolated"

      # A node that is out already, or that someone has cordoned, may be rebooted on purpose.
      - alert: GPUNodeDown
        expr: |
          group by (job, node, burst) (
            (ALERTS{alertname="GPUNodeDown"} and on (node) node:gpuwarden_incident:goes_on)
            or on (node) (
              node:gpuwarden_agent:missing * on (job) group_left (burst) job:gpuwarden_burst:label
              and on (node) node:gpuwarden_agent:away
              unless on (node) last_over_time(gpuwarden_build_info{job="gpuwarden"}[3m])
              unless on (node) last_over_time(gpuwarden_node_isolated{job="gpuwarden"}[30m]) == 1
              unless on (node) node:gpuwarden_machine:up == 1
              unless on (node) (
                kube_node_spec_unschedulable
                or on (node) last_over_time(gpuwarden_node_cordoned{job="gpuwarden"}[30m])
              ) == 1
            )
          )
          unless on (node) gpuwarden_node_maintenance{job="gpuwarden"} == 1
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ if printf `node:gpuwarden_machine:up{node="%s"}` $labels.node | query -}}
            {{ $labels.node }} has stopped answering, and may have crashed.
            {{- else -}}
            The agent on {{ $labels.node }} has stopped answering. Prometheus has nothing else
            that shows whether the node is down.
            {{- end }}
          description: >-
            Pods on its GPUs:
            {{ range printf `topk(3, group by (namespace, pod) (last_over_time(gpuwarden_gpu_holder{job="gpuwarden", node="%s"}[10m])))` $labels.node | query | sortByLabel "pod" -}}
            {{ .Labels.namespace }}/{{ .Labels.pod }}; {{ else }}none known. {{ end -}}
            Next, run: gpuwarden status {{ $labels.node }}
          runbook_url: "docs/runbook.md#gpunodedown"

      # About half of these fail again within a week, so it asks for a look and retires nothing.
      # A node is not blamed for the incidents of a card that is.
      - alert: GPURepeatOffender
        expr: |
          max by (job, node, card) (
            last_over_time(gpuwarden_recent_incidents{job="gpuwarden"}[30m])
          ) >= 3
          unless on (node, card) (
            max by (node) (last_over_time(gpuwarden_recent_incidents{job="gpuwarden", card=""}[30m]))
            - sum by (node) (
              last_over_time(gpuwarden_recent_incidents{job="gpuwarden", card!=""}[30m]) >= 3
            ) < 3
          )
        labels:
          severity: ticket
        annotations:
          summary: >-
            {{ with $labels.card }}The card {{ . }} in {{ end }}{{ $labels.node }} has had
            {{ $value }} incidents in 30 days. Consider replacing it. Next, run: gpuwarden report
          runbook_url: "docs/runbook.md#gpurepeatoffender"

      - alert: GPUHandoffStuck
        expr: |
          group by (job, node) (
            gpuwarden_handed_off{job="gpuwarden"} == 1 and gpuwarden_node_unrepairable{job="gpuwarden"} == 1
          )
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} was handed off two hours ago, and has not been replaced."
          runbook_url: "docs/runbook.md#gpuhandoffstuck"

      - alert: GPUCudaTestFailed
        expr: group by (job, node) (gpuwarden_cuda_test_failed{job="gpuwarden"} == 1)
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.node }} has failed the CUDA test, which is only recorded."
          runbook_url: "docs/runbook.md#gpucudatestfailed"

      # One alert for the workload, however many nodes name it.
      - alert: GPUWorkloadBreaksNodes
        expr: |
          group by (job, workload) (last_over_time(gpuwarden_workload_suspected{job="gpuwarden"}[30m]))
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.workload }} seems to carry one fault from node to node. Stop it.
            To see the nodes, run: gpuwarden fleet
          runbook_url: "docs/runbook.md#gpuworkloadbreaksnodes"

      # One alert for the namespace, since every pod of a hung job spins.
      - alert: GPUJobStalled
        expr: count by (job, namespace) (gpuwarden_pod_stalled{job="gpuwarden"})
        labels:
          severity: warning
        annotations:
          summary: >-
            Pods in {{ $labels.namespace }} whose GPUs spin without working: {{ $value }}.
            Next, run: gpuwarden job KIND/NAME -n {{ $labels.namespace }}
          runbook_url: "docs/runbook.md#gpujobstalled"

      # By default a drain, a driver's return and the diagnostics each have an hour.
      - alert: GPUNodeIsolatedTooLong
        expr: |
          time() - max by (job, node) (
            last_over_time(gpuwarden_isolation_start_time_seconds{job="gpuwarden"}[30m]) > 0
          ) > 4 * 3600
          unless on (node) max_over_time(gpuwarden_node_maintenance{job="gpuwarden"}[1h]) == 1
          unless on (node)
            last_over_time(gpuwarden_healing_step{job="gpuwarden", step="failed"}[30m]) == 1
          unless on (node)
            last_over_time(gpuwarden_build_info{job="gpuwarden", mode="observe"}[30m])
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} has been isolated for over four hours."
          runbook_url: "docs/runbook.md#gpunodeisolatedtoolong"

      # The second page of an incident, and the last. It needs no word from an agent that is gone.
      - alert: GPUHealingFailed
        expr: |
          group by (job, node, burst) (
            (ALERTS{alertname="GPUHealingFailed"} and on (node) node:gpuwarden_healing:failed)
            or on (node)
              node:gpuwarden_healing:failed * on (job) group_left (burst) job:gpuwarden_burst:label
          )
        labels:
          severity: critical
        annotations:
          summary: "Healing has failed on {{ $labels.node }}, which needs a person."
          description: >-
            {{ if printf `node:gpuwarden_reboot:deadline{node="%s"} < time()` $labels.node | query -}}
            It has not come back from its reboot. {{ end -}}
            {{ with printf `last_over_time(gpuwarden_incident_info{job="gpuwarden", node="%s"}[30m])` $labels.node | query -}}
            {{ (first .).Labels.cause }}.
            Jobs hit: {{ or (first .).Labels.workloads "none known" }}. {{ end -}}
            Next, run: gpuwarden status {{ $labels.node }}
          runbook_url: "docs/runbook.md#gpuhealingfailed"

      # One page for the fleet, however many nodes share the cause.
      - alert: GPUBreakerTripped
        expr: count by (job, cause, common) (gpuwarden_breaker_tripped{job="gpuwarden"} == 1)
        labels:
          severity: critical
        annotations:
          summary: >-
            Healing has stopped for {{ $labels.cause }}, which {{ $value }} nodes share
            {{- with $labels.common }} along with {{ . }}{{ end }}.
            Mend the shared cause, then run: gpuwarden proceed --fleet
          runbook_url: "docs/runbook.md#gpubreakertripped"

      # Memory is rated for more heat than the core. The pod's labels are dropped, or each new pod
      # would start the five minutes again.
      - alert: GPUHighTemp
        expr: |
          max by (job, node, gpu, sensor) (
            gpuwarden_gpu_temperature_celsius{job="gpuwarden", sensor="core"} > 85
            or gpuwarden_gpu_temperature_celsius{job="gpuwarden", sensor="memory"} > 95
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.node }}: the {{ $labels.sensor }} of GPU {{ $labels.gpu }} is at
            {{ $value }} °C.
          runbook_url: "docs/runbook.md#gpuhightemp"

      - alert: GPUFleetBudgetExhausted
        expr: count by (job) (gpuwarden_isolation_withheld{job="gpuwarden"} == 1)
        for: 5m
        labels:
          severity: critical
          limit: max_isolated
        annotations:
          summary: "Too many nodes are out. Suspect nodes left in service: {{ $value }}."
          runbook_url: "docs/runbook.md#gpufleetbudgetexhausted"

      - alert: GPUFleetBudgetExhausted
        expr: count by (job) (gpuwarden_waiting_for_slot{job="gpuwarden"} == 1)
        for: 30m
        labels:
          severity: warning
          limit: max_repairs
        annotations:
          summary: "Repairs have been queueing for 30 minutes. Nodes waiting: {{ $value }}."
          runbook_url: "docs/runbook.md#gpufleetbudgetexhausted"

      - alert: GPUNodeDegraded
        expr: |
          group by (job, node) (gpuwarden_node_degraded{job="gpuwarden"} == 1)
          unless on (node) gpuwarden_node_isolated{job="gpuwarden"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} is in service with a failing check, so jobs may run slowly."
          description: >-
            {{ with printf `gpuwarden_degraded_info{job="gpuwarden", node="%s"}` $labels.node | query -}}
            {{ (first .).Labels.cause }} {{ end -}}
            Pods on its GPUs:
            {{ range printf `topk(3, group by (namespace, pod) (last_over_time(gpuwarden_gpu_holder{job="gpuwarden", node="%s"}[2m])))` $labels.node | query | sortByLabel "pod" -}}
            {{ .Labels.namespace }}/{{ .Labels.pod }}; {{ else }}none known. {{ end -}}
            Next, run: gpuwarden status {{ $labels.node }}
          runbook_url: "docs/runbook.md#gpunodedegraded"

      # The GPU Operator's driver can take 20 minutes after a boot. Healing has its own deadline.
      - alert: GPUMonitorBlind
        expr: |
          group by (job, node) (gpuwarden_monitor_blind{job="gpuwarden"} == 1)
          unless on (node) gpuwarden_healing_step{job="gpuwarden", step="driver"} == 1
          unless on (node) gpuwarden_node_maintenance{job="gpuwarden"} == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.node }} cannot read one of its sources."
          runbook_url: "docs/runbook.md#gpumonitorblind"

      - alert: GPUBootCheckStuck
        expr: group by (job, node) (gpuwarden_boot_check_waiting{job="gpuwarden"} == 1)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The check after boot cannot run on {{ $labels.node }}."
          runbook_url: "docs/runbook.md#gpubootcheckstuck"

      - alert: GPUAgentCannotWriteNode
        expr: |
          group by (job, node) (gpuwarden_node_synced{job="gpuwarden"} == 0)
          unless on (node) gpuwarden_build_info{job="gpuwarden", mode="observe"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.node }} cannot update its Node, so a taint may fail."
          runbook_url: "docs/runbook.md#gpuagentcannotwritenode"

      - alert: GPUAgentDown
        expr: node:gpuwarden_agent:missing
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer."
          runbook_url: "docs/runbook.md#gpuagentdown"

      - alert: GPUAgentsAbsent
        expr: |
          absent(up{job="gpuwarden"})
          or (group by (job) (node:gpuwarden_agent:missing) unless on () up{job="gpuwarden"} == 1)
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: No gpuwarden agent is being scraped, so no GPU alert can fire.
          runbook_url: "docs/runbook.md#gpuagentsabsent"

      - alert: GPUDrill
        expr: time() - max by (job, node) (gpuwarden_drill_time_seconds{job="gpuwarden"} > 0) < 300
        labels:
          severity: info
        annotations:
          summary: "A drill was run on {{ $labels.node }}. Nothing is broken."
          runbook_url: "docs/runbook.md#gpudrill"
