"""Judges what nvidia-smi and dcgmi printed, by the checks that the agent itself uses."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from agent.config.schema import Config
from agent.policy.checks import NODE_CHECKS
from agent.policy.gpu_checking import check_gpu
from agent.policy.rules import Policy
from agent.policy.terms import Tier
from detectors.dcgm.diag_errors import PENDING_REPAIRS, Meaning, Standards, meaning_of
from detectors.finding import Finding, Kind, Sighting
from detectors.nvml.checks import GpuCase, NodeCase
from detectors.nvml.inventory import KnownGpu
from detectors.nvml.reading import Gpu
from detectors.saved.dcgmi import DcgmiOutput
from detectors.saved.kernel_log import Located
from detectors.saved.smi import Printout
from detectors.sweep import Sweep
from detectors.text import printable


def policy_of(config: Config) -> Policy:
    """With NVML's checks, even if the config turns its polls off."""
    nvml = config.nvml.model_copy(update={"enabled": True})
    return config.model_copy(update={"nvml": nvml}).policy()


def standards_of(config: Config) -> Standards:
    checks = config.dcgm.checks({}).items()
    return Standards({c: check.tier is Tier.ISOLATE for c, check in checks if isinstance(c, int)})


def in_smi(
    output: Printout, policy: Policy, contained: Collection[str | None]
) -> Iterator[Located]:
    """`contained` has the GPUs whose log has an Xid 94, which accounts for their ECC errors."""
    readings = list(output.readings())
    gpus = [gpu for gpu, _, _ in readings]
    has_all_peers = all(gpu.answered for gpu in gpus)
    for gpu, links, line in readings:
        widest = max(twin.pcie_width or 0 for twin in gpus if twin.model == gpu.model)
        excused = (gpu.uncorrected or 0) if gpu.pci in contained else 0
        # The driver lists only a GPU that it has once started.
        known = KnownGpu(gpu.uuid or "unknown", links=links, widest=widest, excused=excused)
        sweep = Sweep()
        check_gpu(sweep, policy, GpuCase(gpu, known, None, 0, has_all_peers))
        for finding in sweep.failing.values():
            yield Located(Sighting(replace(finding, text=_placed(finding.text, gpu)), 0), line)
    for gpu, text, line in output.warnings():
        warning = Finding(Kind.MESSAGE, _placed(text, gpu), rule="smi_warning", pci=gpu.pci)
        yield Located(Sighting(warning, 0), line)
    for gpu, line in output.unread():
        text = _placed("a container cannot open it. Run nvidia-smi on the host", gpu)
        yield Located(
            Sighting(Finding(Kind.MESSAGE, text, rule="smi_failed", pci=gpu.pci), 0), line
        )
    if readings:
        sweep, queried = Sweep(), list({gpu.pci: gpu for gpu in reversed(gpus) if gpu.pci}.values())
        queried += [gpu for gpu in gpus if gpu.fabric and not gpu.pci]
        for name, result in policy.run(Kind.NVML, NODE_CHECKS, NodeCase(queried)):
            sweep.note(Kind.NVML, name, result)
        yield from (Located(Sighting(f, 0), readings[0][2]) for f in sweep.failing.values())


def _placed(text: str, gpu: Gpu) -> str:
    """A list gives a GPU's index in place of its address, and a fragment gives neither."""
    is_listed = gpu.uuid or gpu.error
    return f"GPU {gpu.index}: {text}" if is_listed and not gpu.pci else text


def in_dcgmi(output: DcgmiOutput, standards: Standards) -> Iterator[Located]:
    for error, line in output.errors():
        if meaning_of(error, standards) is Meaning.BROKEN:
            name = "diag_failed"
        else:
            name = "diag_needs_reset" if error.code in PENDING_REPAIRS else "diag_inconclusive"
        text = printable(": ".join(filter(None, (error.test, error.text))), 250).rstrip(". ")
        yield Located(Sighting(Finding(Kind.MESSAGE, text, rule=name), 0), line)
