"""`gpuwarden doctor`: finds now what would otherwise show when a GPU fails."""

from argparse import Namespace
from itertools import chain

from agent.commands.checklist import report
from agent.commands.doctor_cluster import cluster_checks
from agent.commands.doctor_host import host_checks
from agent.config.schema import Config


def main(options: Namespace, config: Config) -> int:
    return report(
        chain(host_checks(options, config), cluster_checks(options, config)), options.json
    )
