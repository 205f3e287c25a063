"""What ipmitool prints, as sensors and events. Pure."""

import re
from dataclasses import dataclass

from detectors.text import printable

# As in: PS2 Status | C9h | ok | 10.2 | Presence detected, Failure detected
_SENSOR = re.compile(
    r"(?P<name>.*?) *\| *(?P<number>[0-9A-Fa-f]{2})h *\| *(?P<status>\w*) *"
    r"\| *(?P<entity>\d+\. ?\d+) *\|(?P<reading>.*)"
)
_NUMBER = re.compile(r"(-?\d{1,9}(?:\.\d{1,9})?) ")
_MOST_SENSORS = 256


class Garbage(Exception):
    """It is not what ipmitool prints."""


@dataclass(frozen=True, slots=True)
class Sensor:
    name: str
    # Its number and its entity, since a vendor may call every supply's sensor "Status".
    id: str
    # Of the thresholds only, such as lcr for lower critical. It is "ok" whatever the states say.
    status: str
    # A value, the names of the states that are set, or both.
    reading: str

    @property
    def value(self) -> float | None:
        number = _NUMBER.match(self.reading)
        return float(number[1]) if number else None

    @property
    def states(self) -> list[str]:
        return [state.strip().lower() for state in self.reading.split(",")]


@dataclass(frozen=True, slots=True)
class Event:
    # Its record's id. The times are left out, since a BMC's clock is seldom right.
    id: str
    # The sensor's type and name, as in "Memory DIMM_A1".
    sensor: str
    what: str
    is_asserted: bool = True
    # What the sensor read, for one that has crossed a threshold.
    value: float | None = None

    def __str__(self) -> str:
        return f"{self.id} {self.sensor}: {self.what}"


@dataclass(frozen=True, slots=True)
class Reading:
    fans: tuple[Sensor, ...] = ()
    supplies: tuple[Sensor, ...] = ()
    # The latest, with the oldest first. None if the BMC keeps no log.
    events: tuple[Event, ...] | None = ()

    @property
    def is_blank(self) -> bool:
        """ipmitool shows a request that has failed as a sensor with no reading."""
        return all(sensor.status == "ns" for sensor in (*self.fans, *self.supplies))


def parse_sensors(text: str) -> tuple[Sensor, ...]:
    """Of `sdr type`."""
    sensors = []
    for line in filter(str.strip, text.split("\n")):
        if not (found := _SENSOR.fullmatch(line[:300].rstrip())):
            raise Garbage(printable(line, 80))
        name, reading = (
            printable(found["name"].strip(), 32),
            printable(found["reading"].strip(), 120),
        )
        place = f"{found['number'].upper()}h {found['entity'][:7]}"
        sensors.append(Sensor(name, place, found["status"][:4].lower(), reading))
    if len(sensors) > _MOST_SENSORS:
        raise Garbage(f"{len(sensors)} sensors of one type")
    return tuple(sensors)


def parse_events(text: str) -> tuple[Event, ...]:
    """Of `sel elist`. A vendor's own record has fewer columns, and others before the sensor."""
    events = []
    for line in filter(str.strip, text.split("\n")):
        columns = [printable(column.strip(), 80) for column in line.split("|")]
        if not (len(columns) > 1 and re.fullmatch(r"[0-9a-f]{1,4}", columns[0])):
            raise Garbage(printable(line, 80))
        _, _, sensor, what, direction, remark = [*columns[1:], "", "", "", "", ""][:6]
        number = _NUMBER.match(remark.removeprefix("Reading "))
        value = float(number[1]) if number else None
        events.append(Event(columns[0], sensor, what, direction != "Deasserted", value))
    return tuple(events)
