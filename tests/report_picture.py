"""Draws docs/report.png: the report on InfiniteHBD-Trace, whose path is the argument."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agent.features.incidents.account import NodeNow
from agent.features.incidents.availability import kept_from
from agent.features.incidents.outages import outage_of
from agent.features.incidents.records import spec_of
from agent.features.incidents.report_figures import Books, Window, report_on
from agent.features.incidents.report_page import page_of
from agent.features.incidents.report_words import caveats
from benchmarks import trace
from tests.testbed.incidents import DAY, record
from tests.testbed.programs import ROOT


def _page(path):
    """With no API server, since that lets no Node be a year old."""
    (outages, end), now = trace.read(path), time.time()
    # The trace names only the servers that failed.
    names = sorted({o.node[:8] for o in outages})
    names += [f"well-{n}" for n in range(trace.SERVERS - len(names))]
    nodes = dict.fromkeys(names, NodeNow(gpus=trace.GPUS_PER_SERVER, watched=((0, now),)))
    imported = []
    for o in outages:
        days_ago = (end - o.started) / DAY, o.ended and (end - o.ended) / DAY
        made = record(o.node[:8], *days_ago, o.cause, now, gpusOut=trace.GPUS_PER_SERVER)
        imported.append(outage_of(made["metadata"]["name"], spec_of(made), nodes, now))
    books = Books(imported, nodes=nodes, kept_from=kept_from(0, imported, now))
    report = report_on(books, Window(now - 350 * DAY, now))
    return page_of(report, caveats(report))


def main():
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        page.write_text(_page(Path(sys.argv[1])))
        browser = "chromium", "--headless", "--no-sandbox", f"--user-data-dir={folder}/profile"
        picture = f"--screenshot={ROOT / 'docs/report.png'}", "--window-size=1180,1340"
        subprocess.run([*browser, *picture, "--hide-scrollbars", page.as_uri()], check=True)


if __name__ == "__main__":
    main()
