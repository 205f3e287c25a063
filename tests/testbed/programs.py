"""Fetches the real servers from conda-forge into .testbed/, once."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PREFIX = ROOT / ".testbed"
PACKAGES = [
    *("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "kubernetes-helm 4.*"),
    *("etcd", "prometheus", "openssl"),
]
_STAMP = PREFIX / "packages.txt"


def _are_installed():
    return _STAMP.exists() and _STAMP.read_text() == str(PACKAGES)


def program(name):
    if not _are_installed():
        # In a process of its own: the installer's threads should not outlive the download.
        subprocess.run([sys.executable, "-m", __spec__.name], cwd=ROOT, check=True)
    return str(PREFIX / "bin" / name)


async def _install():
    from rattler import VirtualPackage, install, solve

    print("Fetching etcd, Kubernetes, Helm and Prometheus from conda-forge", flush=True)
    shutil.rmtree(PREFIX, ignore_errors=True)
    records = await solve(["conda-forge"], PACKAGES, virtual_packages=VirtualPackage.detect())
    await install(records, PREFIX, show_progress=False)
    _STAMP.write_text(str(PACKAGES))


if __name__ == "__main__" and not _are_installed():
    try:
        asyncio.run(_install())
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(f"Cannot fetch from conda-forge: {error}. Check the network, then try again.")
    # The installer's threads can abort an interpreter that is shutting down.
    os._exit(0)
