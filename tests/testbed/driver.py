"""A stand-in for the GPU driver: the lines that it would print."""

GPU = "0000:3b:00"
OTHER_GPU = "0000:86:00"
UUID = "GPU-0f6a1c52-7d1e-4b39-9a70-3c5e8d2b41aa"

_BODIES = {
    13: "Graphics Exception: ChID 000a, Class 0000cbc0, Offset 00000000",
    31: "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS faulted @ 0x7f00_00000000",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer",
    63: "Row Remapper: New row marked for remapping, reset gpu to activate.",
    79: "GPU has fallen off the bus.",
    94: "Contained: SM (0x1). RST: No, D-RST: No",
    95: "Uncontained: FBHUB. RST: Yes, D-RST: No",
}


def xid(code, pci=GPU, pid=None, name="python3", body=None):
    process = f"pid={pid}, name={name}, " if pid else ""
    return f"NVRM: Xid (PCI:{pci}): {code}, {process}{body or _BODIES.get(code, 'Ch 00000008')}"


def advice(action, pci=GPU):
    label = {0: "None", 1: "GPU Reset Required", 2: "Node Reboot Required"}.get(action, "Other")
    body = f"GPU recovery action changed from 0x0 (None) to {action:#x} ({label})"
    return xid(154, pci, body=body)


def identity(pci=GPU, uuid=UUID):
    return f"NVRM: GPU at PCI:{pci}: {uuid}"


def fallen(pci=GPU):
    return f"NVRM: GPU {pci}.0: GPU has fallen off the bus."


def sxid(code, word="Fatal", pci="0000:c4:00"):
    return f"nvidia-nvswitch0: SXid (PCI:{pci}.0): {code}, {word}, Link 12 something happened"
