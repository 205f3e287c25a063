"""The DCGM source. Its incidents are judged by their code, whatever DCGM's own verdict."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from agent.config.schema import Dcgm
from agent.report.telemetry import Telemetry
from agent.sight import View, Vision
from agent.state.baseline import CONTAINED_XID, Baseline, xid_key
from agent.state.model import State
from agent.state.polls import Examined
from agent.warden import Warden
from detectors.dcgm.reading import Health, Incident
from detectors.finding import Finding, Kind
from detectors.probe.parent import Probe, ProbeError
from detectors.sweep import Sweep

_DOUBLE_BIT_ERROR = 4
# A GPU at its power limit is a GPU hard at work.
_POWER_CAPPING = 12
_SWITCH_CODES = (15, 16)
_FABRIC_STATE = 123


class DcgmSource:
    name = "dcgm"

    def __init__(
        self, settings: Dcgm, host_root: Path, state_dir: Path, warden: Warden, telemetry: Telemetry
    ) -> None:
        self.interval = settings.interval
        self._timeout = settings.timeout
        self._arguments = settings.address or "", str(host_root), settings.bindings or ""
        # Not NVML's probe: an engine that hangs must not be taken for a driver that does.
        self._probe = Probe("detectors.dcgm.reader", state_dir / "dcgm.lock")
        self._warden = warden
        self._telemetry = telemetry
        self._codes_seen: set[int | None] = set()

    def poll(self, regular: bool) -> View:
        try:
            health = self._probe.ask(self._arguments, self._timeout)
        except ProbeError as error:
            health = Health(problem=str(error))
        assert isinstance(health, Health)
        if health.problem:
            self._telemetry.dcgm = None
            return View(Vision.BLIND, f"{health.problem}.")
        self._warden.take_poll(partial(self._examine, health), regular)
        self._telemetry.dcgm = health
        return View(Vision.WATCHING)

    def release(self) -> None:
        self._probe.stop()
        self._telemetry.dcgm = None

    def _examine(self, health: Health, state: State) -> Examined:
        baseline, sweep = state.baseline, Sweep()
        xids = {xid_key(i.pci, i.xid): _finding(i, health) for i in health.incidents if i.xid}
        for incident in health.incidents:
            if not (incident.xid or _is_harmless(incident, baseline, xids)):
                sweep.fail(_finding(incident, health))
        causes = (cause for fault in state.ledger.faults for cause in fault.causes)
        self._codes_seen |= {cause.code for cause in causes if cause.kind is Kind.DCGM}
        self._codes_seen |= {finding.code for finding in sweep.failing.values()}
        for seen in self._codes_seen:
            was_checked = health.switches or seen not in _SWITCH_CODES
            for device in (*health.gpus, None) if was_checked else ():
                sweep.passing[Kind.DCGM, seen, device] = True
        handled = baseline.logged_xids | (baseline.dcgm_xids or frozenset())
        return Examined(
            sweep,
            baseline.with_dcgm_xids(xids.keys(), health.gpus.keys()),
            uuids=health.gpus,
            unlogged_xids=[finding for key, finding in xids.items() if key not in handled],
        )


def _finding(incident: Incident, health: Health) -> Finding:
    kind, code = (Kind.XID, incident.xid) if incident.xid else (Kind.DCGM, incident.code)
    pci = None if incident.code == _FABRIC_STATE else incident.pci
    return Finding(kind, incident.message, code, pci=pci, uuid=health.gpus.get(pci or ""))


def _is_harmless(incident: Incident, baseline: Baseline, xids: Collection[str]) -> bool:
    if incident.code != _DOUBLE_BIT_ERROR:
        return incident.code == _POWER_CAPPING
    # DCGM counts contained errors too, until the next reset.
    known = baseline.inventory.gpus.get(incident.pci or "")
    contained = xid_key(incident.pci, CONTAINED_XID)
    was_contained = contained in baseline.logged_xids or contained in xids
    return was_contained or bool(known and known.excused)
