"""The kinds of value that config keys take. Each error says what would have been right."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from agent.policy.catalog import FIRST_SXID
from agent.policy.terms import Repair

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)"
_LONGEST = 365 * 86400
_SHORTEST_INTERVAL = 0.01
_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
DNS_NAME = (
    r"(?=[^/]{1,253}(?:/|$))[a-z0-9](?:[a-z0-9-]*[a-z0-9])?(?:\.[a-z0-9](?:[a-z0-9-]*[a-z0-9])?)*"
)
# Publishing our verdict under one of these would overwrite the kubelet's, or our own.
_TAKEN_CONDITIONS = (
    "Ready|MemoryPressure|DiskPressure|PIDPressure|NetworkUnavailable"
    "|NodeAnomaly|FaultHealing|GPUMonitorBlind"
)
_TAKEN_KEYS = r"((node|node-role|topology|beta)\.)?kubernetes\.io/|nvidia\.com/gpu(\.|$)"


def _seconds(value: object) -> float:
    text = str(value).strip()
    if text != "0" and not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise ValueError("write a duration with its unit, such as 30s, 5m or 1h30m")
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))
    if seconds > _LONGEST:
        raise ValueError("a duration can be at most 365d")
    return seconds


def _label_key(key: str) -> str:
    if not re.fullmatch(f"(?:{DNS_NAME}/)?{_NAME}", key):
        raise ValueError("write a Kubernetes label key, such as example.com/gpu-broken")
    if re.match(_TAKEN_KEYS, key):
        raise ValueError(
            "the agent removes this label from healthy nodes, so use a key of your own"
        )
    return key


def _condition_type(value: object) -> str:
    text = str(value)
    if text.lower() in ("true", "yes", "on"):
        return "GPUProblem"
    if text.lower() in ("false", "no", "off", ""):
        return ""
    if not re.fullmatch(_NAME, text) or re.fullmatch(_TAKEN_CONDITIONS, text):
        raise ValueError("write true, false, or a condition type that nothing else uses")
    return text


def _share(value: str) -> str:
    if not re.fullmatch(r"\d{1,9}|(?:100|\d?\d)%", value):
        raise ValueError("write a number of nodes or a percentage, such as 3 or 10%")
    return value


def _regex(value: object) -> re.Pattern[str]:
    if not isinstance(value, str):
        raise ValueError("write a regular expression, in single quotes")
    try:
        pattern = re.compile(value)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"it is not a valid regular expression ({error})") from None
    if pattern.match(""):
        raise ValueError("it would match every kernel message; require some text")
    return pattern


def _xid_code(code: int) -> int:
    if not 0 <= code < FIRST_SXID:
        raise ValueError("that is no Xid; a code of five digits belongs under sxids")
    return code


def _rule_name(name: str) -> str:
    if not 0 < len(name) <= 100 or not name.isprintable():
        raise ValueError("write one line of at most 100 characters")
    return name


def _interval(seconds: float) -> float:
    if seconds < _SHORTEST_INTERVAL:
        raise ValueError("it must be at least 10ms")
    return seconds


def _local_repair(repair: Repair) -> Repair:
    if repair is Repair.NONE:
        raise ValueError("write reset, reboot or manual")
    return repair


def _plugin_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise ValueError("use letters, digits, '-', '_' and '.', as in nccl-test")
    return name


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError("write the name of a namespace, such as gpuwarden")
    return name


def _command(words: tuple[str, ...]) -> tuple[str, ...]:
    if not (words and words[0]) or any("\0" in word for word in words):
        raise ValueError("write the program and then its arguments, as in [/opt/check, --fast]")
    return words


def _absolute_path(path: str) -> str:
    if not (path.startswith("/") and path.isprintable()):
        raise ValueError("write a path that starts with /")
    return path


def _dcgm_address(value: object) -> str | None:
    address = re.sub("^(tcp|unix)://", "", str(value).strip())
    match = re.fullmatch(r"(?:(?!\d+$)[\w.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?|/.+", address)
    if address and not (match and int(match[1] or 0) < 65536 and address.isprintable()):
        raise ValueError("write host:port, such as nvidia-dcgm.gpu-operator.svc:5555")
    return address or None


Duration = Annotated[float, BeforeValidator(_seconds)]
Interval = Annotated[Duration, AfterValidator(_interval)]
LocalRepair = Annotated[Repair, AfterValidator(_local_repair)]
PluginName = Annotated[str, AfterValidator(_plugin_name)]
Namespace = Annotated[str, AfterValidator(_namespace)]
Command = Annotated[tuple[str, ...], AfterValidator(_command)]
AbsolutePath = Annotated[str, AfterValidator(_absolute_path)]
DcgmAddress = Annotated[str | None, BeforeValidator(_dcgm_address)]
LabelKey = Annotated[str, AfterValidator(_label_key)]
ConditionType = Annotated[str, BeforeValidator(_condition_type)]
Share = Annotated[str, AfterValidator(_share)]
Regex = Annotated[re.Pattern[str], BeforeValidator(_regex)]
XidCode = Annotated[int, AfterValidator(_xid_code)]
RuleName = Annotated[str, AfterValidator(_rule_name)]
