"""What a GPU and its board should have, where no earlier reading tells. Pure."""

import re
from collections.abc import Collection

from detectors.nvml.reading import Gpu

# Models that are soldered to a board which wires all their links. A PCIe card needs a bridge.
_LINKS_BY_MODEL = {r"\bA100-SXM": 12, r"\bH100 80GB HBM3|\bH200$|\bG?B[23]00\b": 18}
WHOLE_BOARD = 8
# Fabric Manager connects 1, 2, 4 or 8 of a board's GPUs for a virtual machine.
_NO_PART_OF_A_BOARD = 3, 5, 6, 7
# In published readings these have all their lanes while idle. Small cards, such as the L4, do not.
_KEEPS_ITS_LANES = re.compile(r"\b(?:A100|A40|L40S|H100|H200|B[23]00)\b")


def wired_links(gpu: Gpu) -> int:
    return next((n for model, n in _LINKS_BY_MODEL.items() if re.search(model, gpu.model)), 0)


def lacks_part_of_a_board(gpus: Collection[Gpu], is_bare_metal: bool, has_nvswitch: bool) -> bool:
    soldered = [gpu for gpu in gpus if wired_links(gpu)]
    if len(soldered) not in _NO_PART_OF_A_BOARD:
        return False
    if has_nvswitch:
        return True
    if is_bare_metal:
        # On a PCIe adapter such a GPU has no board, and no link.
        return any(gpu.links_up or gpu.mig for gpu in soldered)
    # A virtual machine can be given any number of GPUs, but then not all their links.
    return all(gpu.links_up.bit_count() >= wired_links(gpu) for gpu in soldered)


def missing_links(gpu: Gpu, gpus: Collection[Gpu]) -> int:
    """A bit for each. A virtual machine with part of a board lacks as many on all its GPUs."""
    if not wired_links(gpu) or any(other.mig for other in gpus):
        return 0
    most = max(other.links_up.bit_count() for other in gpus if other.model == gpu.model)
    return gpu.links_down if gpu.links_up.bit_count() < most else 0


def unwired_links(gpu: Gpu, gpus: Collection[Gpu]) -> int:
    """As `missing_links`, and on a whole board those that all lack, as behind a dead switch."""
    is_whole = sum(other.model == gpu.model for other in gpus) >= WHOLE_BOARD
    if is_whole and gpu.links_up.bit_count() < wired_links(gpu):
        return gpu.links_down
    return missing_links(gpu, gpus)


def keeps_its_lanes(gpu: Gpu) -> bool:
    return bool(_KEEPS_ITS_LANES.search(gpu.model))
