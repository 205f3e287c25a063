"""What the chart's schema asks of one config value. The agent judges the rest."""

import enum
import types
import typing

from annotated_types import Ge, Le

from agent.config import values
from agent.policy.terms import Repair


def _text(pattern, **more):
    return {"type": ["string", "null"], "pattern": f"^\\s*(?:{pattern})\\s*$", **more}


_OVER_365_DAYS = r"^\s*0*(?:36[6-9]|3[7-9]\d|[4-9]\d\d|[1-9]\d{3,})(?:\.\d+)? ?d"
_DURATION = _text(values.DURATION, type=["string", "integer", "null"], minimum=0, maximum=0)
_DURATION["not"] = {"type": "string", "pattern": _OVER_365_DAYS}
_INTERVAL = _text(values.DURATION)
_INTERVAL["not"] = {"type": "string", "pattern": f"^[^1-9]*$|{_OVER_365_DAYS}"}
_DCGM_ADDRESS = _text(r"(?:(?:tcp|unix)://)?(?:(?:[^\s:/]+|\[[0-9A-Fa-f:]+\])(?::\d{1,5})?|/.+)?")
_COMMAND = {"type": ["array", "null"], "minItems": 1}
# Go's regular expressions have no look-ahead, so the prefix's length is left to the agent.
_LABEL_KEY = _text(f"(?:[a-z0-9.-]+/)?{values.LABEL_VALUE}")
_BY_KIND = [
    (values.Interval, _INTERVAL),
    (values.DcgmAddress, _DCGM_ADDRESS),
    (values.Duration, _DURATION),
    (values.Share, _text(values.SHARE, type=["string", "integer", "null"], minimum=0)),
    (values.LocalRepair, {"enum": [*(r for r in Repair if r is not Repair.NONE), None]}),
    (values.Namespace, _text(values.NAMESPACE, type=["string", "integer", "null"])),
    (values.PluginName, _text(values.LABEL_VALUE, type=["string", "number", "null"])),
    (values.AbsolutePath, _text("/.*")),
    (values.LabelKey, _LABEL_KEY),
    (values.Command, _COMMAND),
]


def value_schema(field):
    kind, rules = field.annotation, list(field.metadata)
    # A flag decides the agent's rights, and to a template the text "false" is true.
    if kind in (bool, bool | None):
        return {"type": "boolean"}
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        kind = typing.get_args(kind)[0]
    if typing.get_origin(kind) is typing.Annotated:
        kind, *more = typing.get_args(kind)
        rules += more
    for known, schema in _BY_KIND:
        if typing.get_args(known)[-1] in rules:
            return schema
    if kind == tuple[values.XidCode, ...]:
        return {"type": ["array", "null"], "items": _text("[0-9]+", type=["integer", "string"])}
    if isinstance(kind, enum.EnumType):
        return {"enum": [*kind, None]}
    if kind in (int, float):
        bounds = {}
        for rule in rules:
            if isinstance(rule, Ge):
                bounds["minimum"] = rule.ge
            elif isinstance(rule, Le):
                bounds["maximum"] = rule.le
        number = "integer" if kind is int else "number"
        return _text("[0-9_.eE+-]+", type=[number, "string", "null"], **bounds)
    return {}
