"""Draws docs/demo.svg from a run of the demo. `make picture` runs it."""

import subprocess
import sys
from html import escape

from tests.testbed.programs import ROOT

_FIRST, _LAST = "Now the GPU falls", "gpu-a takes pods again"
_LINE, _COLUMN, _MARGIN = 16, 7.3, 14


def _colour(line):
    if not line.startswith(" "):
        return "#ffd479"
    return "#8fd6ff" if line.startswith("  $") else "#d8dee6"


def svg(lines):
    width = round(max(map(len, lines)) * _COLUMN) + 2 * _MARGIN
    height = len(lines) * _LINE + 2 * _MARGIN
    texts = "".join(
        f'<text x="{_MARGIN}" y="{_MARGIN + 12 + row * _LINE}" fill="{_colour(line)}">'
        f"{escape(line).replace(' ', '&#160;')}</text>\n"
        for row, line in enumerate(lines)
        if line.strip()
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="12">\n'
        f'<rect width="100%" height="100%" rx="6" fill="#171b21"/>\n{texts}</svg>\n'
    )


if __name__ == "__main__":
    shown = subprocess.check_output([sys.executable, "-m", "tests.testbed.demo"], text=True)
    excerpt = shown[shown.index(_FIRST) : shown.index(_LAST)].rstrip()
    (ROOT / "docs/demo.svg").write_text(svg(excerpt.splitlines()))
