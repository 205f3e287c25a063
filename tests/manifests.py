"""Generates kustomize's files from the chart, and the chart's schema and labels from the code.

`make generate` runs it.
"""

import json
import re
import typing

import yaml

from agent.config.expect import Expect
from agent.config.load import keys
from agent.config.schema import Mode
from agent.config.section import Section
from agent.config.sources import BUILT_IN, CheckName
from agent.config.values import MessageName
from agent.policy.catalog import messages
from agent.policy.gpu_nodes import GPU_NODE_LABELS
from tests.testbed.chart import CHART, render
from tests.testbed.programs import ROOT
from tests.value_schemas import value_schema

GENERATED = CHART.parent / "generated"
_HEADER = "# Made from ../chart by `make generate`. Do not edit.\n"
# Whatever the agent might read as a whole number.
_CODE = r"[\s+_0-9-]+"
_NAMES_OF_ENTRIES = {
    CheckName: "|".join(BUILT_IN),
    MessageName: "|".join(row.name for row in messages().values()),
    typing.get_args(Expect.model_fields["models"].annotation)[0]: ".+",
}
_NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {
        "name": "gpuwarden",
        # It holds the incidents, so the uninstall leaves it.
        "labels": {"pod-security.kubernetes.io/enforce": "privileged", "gpuwarden.io/keep": "true"},
    },
}


def _yaml(objects):
    return _HEADER + yaml.safe_dump_all(objects, sort_keys=False, width=96)


def _kustomize_files():
    def is_a_right(thing):
        return thing["apiVersion"].startswith(("rbac.", "admissionregistration.", "flowcontrol."))

    # kustomize makes the ConfigMap, and rolls the pods through its name.
    agent = [t for t in render() if not is_a_right(t) and t["kind"] != "ConfigMap"]
    daemon_set = next(thing for thing in agent if thing["kind"] == "DaemonSet")
    del daemon_set["spec"]["template"]["metadata"]["annotations"]["gpuwarden/config-checksum"]
    yield "agent.yaml", [_NAMESPACE, *agent]
    for mode in Mode:
        yield f"rights-{mode}.yaml", list(filter(is_a_right, render(mode=mode)))
    on_trial = render(mode="observe", config={"incidents": {"publish": True}})
    yield "rights-observe-publish.yaml", list(filter(is_a_right, on_trial))
    monitored = render(serviceMonitor={"enabled": True}, prometheusRule={"enabled": True})
    yield "service-monitor.yaml", [t for t in monitored if t["kind"] == "ServiceMonitor"]
    yield "rules.yaml", [t["spec"] for t in monitored if t["kind"] == "PrometheusRule"]


def _record(**properties):
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _only_keys(pattern):
    """Any other key is refused by name, unless it is null, which to the agent means unset."""
    known = {"patternProperties": {f"^(?:{pattern})$": {}}}
    return {
        "if": known | {"additionalProperties": {"type": "null"}},
        "else": known | {"additionalProperties": False},
    }


def _entries_schema(annotation, definitions):
    """For a list or table of entries, such as `plugins` or `checks`. Empty for any other key."""
    container, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    section = next((a for a in arguments if isinstance(a, type(Section))), None)
    if not section:
        return {}
    fields = {}
    for (name,), field in keys(section):
        # No right hangs on a flag in an entry, so it may be text.
        value = {} if field.annotation is bool else value_schema(field)
        fields[name] = {"description": field.description, **value}
    definitions[section.__name__] = {"properties": fields, **_only_keys("|".join(fields))}
    entry = {"$ref": f"#/definitions/{section.__name__}"}
    if container is tuple:
        needed = [name for (name,), field in keys(section) if field.is_required()]
        return {"items": {"allOf": [entry, {"required": needed}]}}
    # The agent also reads `43.tier: restart` as `43: {tier: restart}`.
    names = _NAMES_OF_ENTRIES.get(arguments[0], _CODE)
    allowed = _only_keys(rf"(?:{names})(?:\.(?:{'|'.join(fields)}))?")
    dotted = {rf"\.{name}$": schema for name, schema in fields.items()}
    return {"additionalProperties": entry, "patternProperties": dotted, **allowed}


def _config_schema(definitions):
    """templates/config-checks.yaml finds a value that does not fit another key's."""
    schema = _record()
    for (*sections, name), field in keys():
        section = schema
        for part in sections:
            section = section["properties"].setdefault(part, _record())
        kind = value_schema(field)
        entries = _entries_schema(field.annotation, definitions)
        section["properties"][name] = {"description": field.description, **kind, **entries}
    del schema["properties"]["mode"]
    return schema


def _values_schema():
    text, flag, anything = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
    labels = {"type": "object", "additionalProperties": text}
    objects = {"type": "array", "items": anything}
    name = {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9_./-]*$"}
    timings = (
        *("initialDelaySeconds", "periodSeconds", "timeoutSeconds"),
        *("failureThreshold", "successThreshold"),
    )
    probe = _record(**{key: {"type": "integer", "minimum": 0} for key in timings})
    or_auto = {"enum": [True, False, "auto"]}
    definitions = {}
    schema = _record(
        mode={"enum": list(Mode)},
        image=_record(
            repository={"type": "string", "minLength": 1},
            tag=text,
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
        ),
        imagePullSecrets=objects,
        config=_config_schema(definitions),
        nodeSelector=labels,
        affinity=anything,
        resources=anything,
        startupProbe=probe,
        livenessProbe=probe,
        readinessProbe=probe,
        stateDir={"type": "string", "pattern": "^(/|$)"},
        maxUnavailable={"type": ["integer", "string"], "minimum": 1, "pattern": "^[0-9]+%$"},
        priorityClassName=text,
        priorityQuota=flag,
        podLabels=labels,
        podAnnotations=labels,
        extraEnv=objects,
        extraVolumes=objects,
        extraVolumeMounts=objects,
        admissionPolicy=_record(enabled=flag, formerNames={"type": "array", "items": name}),
        networkPolicy=_record(
            enabled=flag, extraNamespaces={"type": "array", "items": name}, extraPeers=objects
        ),
        flowSchema=_record(enabled=flag),
        windDown=flag,
        serviceMonitor=_record(enabled=or_auto, interval=text, labels=labels),
        prometheusRule=_record(enabled=or_auto, labels=labels, runbookUrl=text),
        dashboard=_record(enabled=flag, labels=labels),
        # Helm adds it where this chart is another's dependency.
        **{"global": anything},
    )
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **schema,
        "definitions": definitions,
    }


def _gpu_node_labels():
    header = "# Made from agent/policy/gpu_nodes.py by `make generate`. Do not edit.\n"
    labels = {key: list(values) for key, values in GPU_NODE_LABELS.items()}
    return header + yaml.safe_dump(labels, sort_keys=False, default_flow_style=None, width=96)


def _runbook():
    """Each section as plain text, by its anchor."""
    page = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", (ROOT / "docs/runbook.md").read_text())
    sections = {}
    for part in page.replace("**", "").split("\n## ")[1:]:
        alert, _, text = part.partition("\n")
        sections[alert.lower()] = re.sub(r"(?<!\n)\n *(?![\n|-]|\d\.)", " ", text.strip())
    header = "# Made from docs/runbook.md by `make generate`. Do not edit.\n"
    return header + yaml.safe_dump(sections, sort_keys=False, width=96)


def files():
    yield CHART / "files/runbook.yaml", _runbook()
    yield CHART / "files/gpu-nodes.yaml", _gpu_node_labels()
    yield CHART / "values.schema.json", json.dumps(_values_schema(), indent=2) + "\n"
    for name, objects in _kustomize_files():
        yield GENERATED / name, _yaml(objects)


if __name__ == "__main__":
    for path, text in files():
        path.write_text(text)
