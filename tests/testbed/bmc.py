"""A stand-in for ipmitool, and what real servers' BMCs have made the real one print.

The lines of VENDORS are from public reports: Dell_iDRAC_fan_controller_Docker's and JumpScale's
users, Checkmk's samples, and notes on a ProLiant DL380.
"""

# Each vendor's healthy fans, and its healthy supplies.
VENDORS = {
    "supermicro": (
        """FAN1             | 41h | ok  | 29.1 | 3800 RPM
FAN4             | 44h | ns  | 29.4 | No Reading
SYS_FAN1         | 45h | lnr | 29.5 | 0 RPM
""",
        """PS1 Status       | C4h | ok  | 10.92 | Presence detected
PS2 Status       | C5h | ok  | 10.91 | Presence detected
""",
    ),
    "dell": (
        """Fan3A            | 34h | ok  |  7.1 | 7320 RPM
Fan3B            | 35h | ok  |  7.1 | 7080 RPM
Fan Redundancy   | 75h | ok  |  7.1 | Fully Redundant
""",
        """Status           | 62h | ok  | 10.1 | Presence detected
Status           | 63h | ok  | 10.2 | Presence detected
PS Redundancy    | 77h | ok  |  7.1 | Fully Redundant
""",
    ),
    "hpe": (
        """Fan Block 1      | 09h | ok  |  7.1 | 21.56 percent, Transition to Running
Fan Block 2      | 0Ah | ok  |  7.2 | 21.56 percent, Transition to Running
Fans             | 0Dh | ok  |  7.5 | 0 percent, Fully Redundant
""",
        """Power Supply 1   | 06h | ok  | 10.1 | 95 Watts, Presence detected
Power Supply 2   | 07h | ok  | 10.2 | 95 Watts, Presence detected
Power Supplies   | 08h | ok  | 10.3 | Fully Redundant
""",
    ),
    "with empty bays": (
        "",
        """PSU1_Status      | DEh | ok  | 10.1 | Presence detected
PSU2_Status      | DFh | ns  | 10.2 | No Reading
PSU3_Status      | E0h | ok  | 10.3 | Presence detected
PSU Redundancy   | E6h | ok  | 21.1 | Fully Redundant
PSU Alert        | 16h | ns  | 208.1 | Event-Only
Pwr Unit Stat    | 01h | ok  | 21.1 |
""",
    ),
}
_SCRIPT = """#!/bin/sh
cd {folder}
echo "$*" >> calls
while [ -e hang ]; do sleep 0.05; done
case "$*" in
    *"type Fan") cat fans ;;
    *"type Power Supply") cat supplies ;;
    *"sel info") echo "Entries          : $(cksum < log)" ;;
    *"sel elist"*) cat log ;;
esac
"""


def event(number, sensor, what, direction="Asserted", reading=None):
    line = f"{number:4x} | 12/30/26 | 15:16:19 UTC | {sensor} | {what} | {direction}"
    return f"{line}\n" if reading is None else f"{line} | Reading {reading} < Threshold 500 RPM\n"


class Bmc:
    def __init__(self, machine, vendor="dell"):
        self.programs, self._folder = machine.directory / "bin", machine.directory / "bmc"
        for folder in (self.programs, self._folder, machine.root / "dev"):
            folder.mkdir(exist_ok=True)
        (machine.root / "dev/ipmi0").touch()
        (self.programs / "ipmitool").write_text(_SCRIPT.format(folder=self._folder))
        (self.programs / "ipmitool").chmod(0o755)
        self._vendor, self._records = vendor, 0
        self.mend()
        self.clear_log()

    def mend(self):
        for name, text in zip(("fans", "supplies"), VENDORS[self._vendor], strict=True):
            (self._folder / name).write_text(text)

    def change(self, old, new):
        """The first place where it says that."""
        path = next(
            p for p in (self._folder / "fans", self._folder / "supplies") if old in p.read_text()
        )
        path.write_text(path.read_text().replace(old, new, 1))

    def add_fans(self, *lines):
        with (self._folder / "fans").open("a") as fans:
            fans.writelines(f"{line}\n" for line in lines)

    def log(self, *words):
        self._records += 1
        with (self._folder / "log").open("a") as log:
            log.write(event(self._records, *words))

    def clear_log(self):
        self._records = 0
        (self._folder / "log").write_text("")

    def hang(self):
        (self._folder / "hang").touch()

    @property
    def calls(self):
        return (self._folder / "calls").read_text().splitlines()
