"""Stand-ins for the GPU's tools, and for each program that could reboot a machine."""

import json

from tests.testbed.scripted import SOURCES

_REBOOTERS = ("chroot", "systemctl", "nsenter", "reboot", "shutdown")


def _executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def _lines(path):
    return path.read_text().splitlines() if path.exists() else []


class Tools:
    """`folder` comes first on the agent's PATH, so no test reaches the real programs."""

    def __init__(self, machine):
        self.folder = machine.directory / "bin"
        for name in _REBOOTERS:
            _executable(
                self.folder / name, f'#!/bin/sh\necho {name} "$@" >> {self.folder}/reboots\n'
            )
        (machine.root / "run/systemd/system").mkdir(parents=True)
        self.smi = machine.root / "usr/bin/smi"
        _executable(self.smi.with_name("nvidia-smi"), (SOURCES / "nvidia-smi").read_text())
        self.smi.mkdir()
        self.diag_says(diag_output())
        _executable(self.folder / "ib_write_bw", (SOURCES / "ib_write_bw").read_text())

    def loopback_gives(self, adapter, result):
        """Its Gb/s, or an error."""
        (self.folder / f"speed-{adapter}").write_text(str(result))

    @property
    def loopbacks(self):
        """The arguments of each client."""
        return _lines(self.folder / "loopbacks")

    @property
    def reboots(self):
        return _lines(self.folder / "reboots")

    @property
    def smi_calls(self):
        return _lines(self.smi / "calls")

    @property
    def resets(self):
        return [call.split()[-1] for call in self.smi_calls if "--gpu-reset" in call]

    @property
    def persistence_off(self):
        return list(self.smi.glob("off-*"))

    @property
    def diags(self):
        return _lines(self.folder / "diags")

    def diag_says(self, output, status=0):
        (self.folder / "diag.json").write_text(output)
        script = (
            f"#!/bin/sh\ncd {self.folder}\n"
            "trap 'echo stopped > stopped; exit 203' TERM\n"
            'echo "$*" >> diags\n'
            "while [ -e $PWD/hang-diag ]; do sleep 0.05; done\n"
            f"cat diag.json\nexit {status}\n"
        )
        _executable(self.folder / "dcgmi.new", script)
        (self.folder / "dcgmi.new").replace(self.folder / "dcgmi")


def diag_output(major=4, status="Pass", failing=None, category=10, severity=2, gpus=range(8)):
    """As `dcgmi diag -j` prints it. `failing` is the number of a GPU that fails the memory test."""

    def result(number, status):
        who = {"entity_group_id": 1, "entity_id": number} if major == 4 else {"gpu_id": str(number)}
        if number != failing or status is None:
            return {**who, "status": status or "Pass"}
        warning = {"warning": f"GPU {number} miscompared", "error_id": 58}
        warning |= {"error_category": category, "error_severity": severity}
        return {**who, "status": "Fail", "warnings": [warning]}

    software = [result(n, None) for n in gpus] if major == 4 else [None, {"status": "Pass"}]
    categories = [
        {"category": "Deployment", "tests": [{"name": "software", "results": software}]},
        {
            "category": "Hardware",
            "tests": [{"name": "memory", "results": [result(n, status) for n in gpus]}],
        },
    ]
    root = "DCGM Diagnostic" if major == 4 else "DCGM GPU Diagnostic"
    return json.dumps({root: {"test_categories": categories}}, indent=1)


# DCGM's category and severity of an error, by its code.
_KINDS = {
    **{9: (15, 4), 29: (8, 5), 38: (1, 2), 41: (9, 1), 45: (13, 4), 46: (13, 5), 51: (6, 1)},
    **{58: (10, 2), 80: (10, 6), 84: (10, 6), 85: (10, 6), 95: (7, 2), 129: (15, 6), 132: (10, 4)},
}


def diag_error(code, text="Something is amiss", **changes):
    category, severity = _KINDS.get(code, (0, 0))
    kind = {"error_category": category, "error_severity": severity}
    return {"warning": text, "error_id": code, **kind, **changes}


def narrow_link(number, width):
    return diag_error(46, f"GPU {number} is running at PCI link width {width}X, below 16")


def diag_report(gpus=range(8), **tests):
    """As DCGM 4.6 prints it. Each test maps a GPU's number to a status or an error; others pass."""

    def result(number, found):
        said = {"status": "Fail", "warnings": [found]} if isinstance(found, dict) else {}
        return {"entity_group_id": 1, "entity_id": number, "status": found, **said}

    def category(name, found):
        results = [result(number, found.get(number, "Pass")) for number in gpus]
        errors = [error for entry in results for error in entry.get("warnings", ())]
        summary = {"status": "Fail", "warnings": errors} if errors else {"status": "Pass"}
        test = {"name": name, "results": results, "test_summary": summary}
        return {"category": "Deployment" if name == "software" else "Hardware", "tests": [test]}

    categories = [category(*test) for test in {"software": {}, "memory": {}, **tests}.items()]
    return json.dumps({"DCGM Diagnostic": {"test_categories": categories}})
