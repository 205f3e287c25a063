"""`gpuwarden maintenance`: takes nodes out of service, or ends that."""

from argparse import Namespace

from agent.cluster import marks
from agent.cluster.api import Json
from agent.commands.steering import steer
from agent.config.schema import Config


def main(options: Namespace, config: Config) -> int:
    why = None if options.end else options.why
    return steer(options, config, (marks.MAINTENANCE, why), _is_acted_on)


def _is_acted_on(node: Json) -> bool:
    steering = marks.steering_of(node, "")
    return steering.maintenance == (steering.summary.maintenance if steering.summary else None)
