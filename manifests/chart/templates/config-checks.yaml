{{/*
Refuses keys that contradict each other, which the schema cannot see. It renders nothing.
*/}}
{{- define "gpuwarden.seconds" -}}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400 }}
{{- $seconds := 0 }}
{{- range regexFindAll "[0-9.]+ ?[a-z]+" (toString .) -1 }}
  {{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- $seconds }}
{{- end }}

{{- $config := .Values.config }}
{{- $hasNvml := ne (dig "nvml" "enabled" true $config | toString) "false" }}
{{- $hasNetwork := ne (dig "network" "enabled" true $config | toString) "false" }}
{{- $validate := $config.validate | default dict }}
{{- $expect := $config.expect | default dict }}
{{- $anomalyKey := dig "node" "anomaly_key" "alibabacloud.com/node-anomaly" $config }}
{{- $problems := list }}

{{- if and $validate.on_boot (not (dig "dcgm" "address" "" $config)) }}
  {{- $problems = append $problems "validate.on_boot needs dcgm.address" }}
{{- end }}
{{- if eq (toString $validate.startup_taint) (toString $anomalyKey) }}
  {{- $problems = append $problems "validate.startup_taint must differ from node.anomaly_key" }}
{{- end }}
{{- if and $validate.burn_in (not $validate.startup_taint) }}
  {{- $problems = append $problems "validate.burn_in needs validate.startup_taint" }}
{{- end }}
{{- if and (or $validate.burn_in (eq (toString $validate.cuda) "enforce")) (not $hasNvml) }}
  {{- $problems = append $problems "validate.burn_in and 'cuda: enforce' need nvml.enabled" }}
{{- end }}

{{- if and (or (int $expect.gpus) (int $expect.nvlinks) (int $expect.pcie_width) $expect.models) (not $hasNvml) }}
  {{- $problems = append $problems "what expect says of the GPUs needs nvml.enabled" }}
{{- end }}
{{- if and (int $expect.ports) (not $hasNetwork) }}
  {{- $problems = append $problems "expect.ports needs network.enabled" }}
{{- end }}
{{- if and (int $expect.port_gbps) (not (or (int $expect.ports) $expect.models)) }}
  {{- $problems = append $problems "expect.port_gbps needs expect.ports" }}
{{- end }}

{{- if and (dig "handoff" "to" "" $config) (eq (dig "incidents" "publish" true $config | toString) "false") }}
  {{- $problems = append $problems "handoff.to needs incidents.publish" }}
{{- end }}
{{- $lease := include "gpuwarden.seconds" (dig "fleet" "lease" "" $config | default "1h") }}
{{- $timeout := include "gpuwarden.seconds" (dig "repair" "timeout" "" $config | default "15m") }}
{{- if le (float64 $lease) (float64 $timeout) }}
  {{- $problems = append $problems "fleet.lease must be longer than repair.timeout" }}
{{- end }}

{{- /* A variable can set the key that seems to be missing. */}}
{{- range .Values.extraEnv }}
  {{- if hasPrefix "GPUWARDEN_" (toString .name) }}
    {{- $problems = list }}
  {{- end }}
{{- end }}
{{- with $problems }}
  {{- fail (printf "In config, %s." (join "; " .)) }}
{{- end }}
