"""The checks on what the BMC says. Pure. The words are those of ipmitool, in lower case."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from detectors.bmc.reading import Event, Reading, Sensor
from detectors.sweep import PASS, CheckResult

# No sensor tells when such an event is over.
_EVENT_SECONDS = 86400.0
_MOST_NAMED, _MOST_EVENTS_KEPT = 3, 8
_TOO_LOW = ("lcr", "lnr")
_TOO_HIGH = ("ucr", "unr")
_FAILED_STATES = (
    "failure detected",
    "predictive failure",
    "power supply ac lost",
    "ac lost or out-of-range",
    "ac out-of-range",
    "config error",
    "redundancy lost",
    "redundancy degraded",
    "non-redundant: sufficient from",
    "non-redundant: insufficient",
    "transition to critical",
    "transition to non-recoverable",
    "transition to degraded",
    "install error",
)
_PRESENT_STATES = ("presence detected", "device present", "transition to running")
# As in Fan3B, or FAN2_R_Speed.
_SLOT = re.compile(r"(?P<slot>\D*\d+)")
_ROTOR = re.compile(rf"{_SLOT.pattern}(?P<side>\D+)")
# By the sensor's type. Fans and supplies are judged by their present state instead.
_BAD_EVENTS = {
    "Processor": ("ierr", "thermal trip", "frb", "configuration error", "uncorrectable machine"),
    "Memory": ("uncorrectable ecc", "memory scrub failed", "critical overtemperature"),
    "Critical Interrupt": ("bus fatal error", "bus uncorrectable error", "bus degraded"),
    "Drive Slot": ("drive fault", "in critical array", "in failed array"),
    "Cable": ("config error",),
    "Slot": ("fault status",),
    "Battery": ("failed", "low"),
}


@dataclass(frozen=True, slots=True)
class KnownBmc:
    # The ids of the sensors whose part has been seen to be there. Any other slot may be empty.
    parts: frozenset[str] = frozenset()
    # The last record that has been read, "" for none in an empty log, or None before any reading.
    last_event: str | None = None
    # The bad events since, with when each was first read.
    events: Mapping[str, float] = field(default_factory=dict)
    # The names of the fans that have never been seen to turn, and that nothing shows to be there.
    unseen_fans: tuple[str, ...] = ()
    # An operator has said that the fans which do not turn are not meant to.
    is_accepted: bool = False


@dataclass(frozen=True, slots=True)
class BmcCase:
    reading: Reading
    known: KnownBmc


def learn(known: KnownBmc, reading: Reading, now: float) -> KnownBmc:
    sensors = (*reading.fans, *reading.supplies)
    parts = known.parts & {s.id for s in sensors} if sensors else known.parts
    parts |= {sensor.id for sensor in sensors if _is_present(sensor)}
    if not known.is_accepted:
        parts |= _stopped_rotors(reading.fans) | _stopped_modules(reading.fans)
        parts |= _once_turned(reading.fans, reading.events or ())
    unseen = tuple(f.name for f in reading.fans if f.id not in parts and _shows_no_speed(f))
    events = {text: at for text, at in known.events.items() if abs(now - at) < _EVENT_SECONDS}
    known = replace(known, parts=parts, unseen_fans=unseen)
    if reading.events is None:
        return replace(known, events=events)
    for event in _since(known.last_event, reading.events):
        text = f"{event.sensor}: {event.what}"
        if not event.is_asserted:
            events.pop(text, None)
        elif _is_bad(event) and (text in events or len(events) < _MOST_EVENTS_KEPT):
            events[text] = now
    last_event = str(reading.events[-1]) if reading.events else ""
    return replace(known, last_event=last_event, events=events)


def _stopped_rotors(fans: Sequence[Sensor]) -> set[str]:
    """A stopped Fan3B is no empty header if Fan3A turns, and another module's B does too."""
    rotors = [(found, fan) for fan in fans if (found := _ROTOR.fullmatch(fan.name))]
    slots = {found["slot"] for found, fan in rotors if _is_turning(fan)}
    sides = {found["side"] for found, fan in rotors if _is_turning(fan)}
    return {
        fan.id
        for found, fan in rotors
        if fan.status in _TOO_LOW and found["slot"] in slots and found["side"] in sides
    }


def _stopped_modules(fans: Sequence[Sensor]) -> set[str]:
    """A stopped FAN3_Speed is no empty header if FAN3_Present says so, and no rotor there turns."""
    named = [(found["slot"], fan) for fan in fans if (found := _SLOT.match(fan.name))]
    slots = {slot for slot, fan in named if _is_present(fan)}
    slots -= {slot for slot, fan in named if _is_turning(fan)}
    return {fan.id for slot, fan in named if slot in slots and fan.status in _TOO_LOW}


def _once_turned(fans: Sequence[Sensor], events: Sequence[Event]) -> set[str]:
    """An empty header is logged too, at each boot, but never with a speed."""
    logged = {event.sensor for event in events if event.value}
    names = [fan.name for fan in fans]
    stopped = (fan for fan in fans if fan.status in _TOO_LOW and names.count(fan.name) == 1)
    return {fan.id for fan in stopped if f"Fan {fan.name}" in logged}


def _shows_no_speed(fan: Sensor) -> bool:
    return fan.reading in ("0 RPM", "No Reading")


def _since(last: str | None, events: Sequence[Event]) -> Sequence[Event]:
    """If the last one has gone, someone has cleared the log, and all of them are new."""
    if last is None:
        return ()
    texts = list(map(str, events))
    return events[texts.index(last) + 1 :] if last in texts else events


def _is_bad(event: Event) -> bool:
    bad = (words for kind, words in _BAD_EVENTS.items() if event.sensor.startswith(kind))
    return event.what.lower().startswith(next(bad, ()))


def _is_turning(sensor: Sensor) -> bool:
    return sensor.reading.endswith("RPM") and (sensor.value or 0) > 0


def _is_present(sensor: Sensor) -> bool:
    return _is_turning(sensor) or any(state in _PRESENT_STATES for state in sensor.states)


def _has_failed_state(sensor: Sensor) -> bool:
    states = [state for state in sensor.states if not state.endswith("deasserted")]
    return any(state.startswith(_FAILED_STATES) for state in states)


def _problem(sensor: Sensor, known: KnownBmc, limits: Sequence[str]) -> str | None:
    was_present = sensor.id in known.parts
    if _has_failed_state(sensor):
        return sensor.reading
    # A header with no fan reads 0 RPM too.
    if sensor.status in limits and (sensor.value or was_present):
        return f"{sensor.reading}, which is critical"
    # Some fans stop by design, and then keep a reading.
    if was_present and not _is_present(sensor) and not sensor.reading.endswith("RPM"):
        return f"it is no longer there ({sensor.reading or 'no state'})"
    return None


def _judge(sensors: Sequence[Sensor], known: KnownBmc, limits: Sequence[str]) -> CheckResult:
    # A BMC that is restarting has no reading at all.
    if sensors and all(sensor.status == "ns" for sensor in sensors):
        return None
    names = [sensor.name for sensor in sensors]
    found = []
    for sensor in sensors:
        if problem := _problem(sensor, known, limits):
            is_clear = names.count(sensor.name) == 1
            found.append(f"{sensor.name if is_clear else f'{sensor.name} {sensor.id}'}: {problem}")
    return _listed(found)


def _listed(problems: Sequence[str]) -> str:
    more = f"; and {len(problems) - _MOST_NAMED} more" if len(problems) > _MOST_NAMED else ""
    return "; ".join(problems[:_MOST_NAMED]) + more if problems else PASS


def fan(case: BmcCase, _: float) -> CheckResult:
    """One that turns too fast is cooling what is hot."""
    return _judge(case.reading.fans, case.known, _TOO_LOW)


def power_supply(case: BmcCase, _: float) -> CheckResult:
    """A standby supply's output is below its threshold by design."""
    return _judge(case.reading.supplies, case.known, _TOO_HIGH)


def bmc_event(case: BmcCase, _: float) -> CheckResult:
    return _listed(list(case.known.events))
