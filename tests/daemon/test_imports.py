"""The import rules in pyproject.toml cover our own imports, but not those of a library."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from detectors.imports import DEFERRED
from tests.testbed.pod_resources import PodResources


@pytest.mark.real
def test_the_daemon_loads_neither_what_it_defers_nor_the_zstd_that_scan_needs(node):
    with PodResources(node.machine.root):
        node.with_gpus().start(env={"PYTHONVERBOSE": "1"}).wait_seeing()
        node.wait_logged("import 'detectors.owners.pod_resources'")
    loaded = set(re.findall(r"import '([\w.]+)'", node.agent.output))
    assert loaded & DEFERRED.keys() == set()
    maps = Path(f"/proc/{node.agent.pid}/maps").read_text()
    assert ("pydantic_core" in maps, "backports/zstd" in maps) == (True, False)


def test_a_deferred_module_works_when_it_is_used():
    script = """
from detectors.imports import deferring_imports
with deferring_imports():
    import html.parser, lzma
    from dateutil.parser import parse
print(html.parser.HTMLParser.__name__, lzma.decompress(lzma.compress(b"x")), parse("May 2031").year)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "HTMLParser b'x' 2031\n"
