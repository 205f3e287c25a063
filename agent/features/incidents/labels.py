"""The labels of a GPUIncident, by which the API server finds the few that someone needs. Pure."""

import re
import zlib
from collections.abc import Iterable, Mapping

from agent.kube.api.labels import GROUP, NODE_LABEL, node_label
from agent.runtime.times import from_rfc3339
from agent.state.incident import CardIdentity, Incident

HOUR, OPEN, SUSPECTED = f"{GROUP}/hour", f"{GROUP}/open", f"{GROUP}/suspected"
# A selector cannot say "this key or that", so each of these costs a request.
CARD, OTHER_CARD = f"{GROUP}/card", f"{GROUP}/other-card"
NONE, SEVERAL = "none", "several"
# Of a record that tells of a node which stayed in service.
OBSERVATION = f"{GROUP}/observation"
# Selects the records that were imported without labels, or written by version 0.1.0.
UNLABELLED = f"!{CARD}"

_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)
# A Node has a hundred of the first two kinds. Tools that deploy would take the others for theirs.
_NOT_COPIED = (
    "feature.node.kubernetes.io/",
    "nvidia.com/",
    "beta.kubernetes.io/",
    "gpuwarden",
    "app.kubernetes.io/",
    "helm.sh/",
    "argocd.argoproj.io/",
    "applyset.kubernetes.io/",
)
_COPIED_ALL_THE_SAME = "nvidia.com/gpu.product", "nvidia.com/gpu.clique"
_MOST_COPIED = 48


def hour(moment: float) -> int:
    return int(moment // 3600)


def of_record(spec: Incident) -> dict[str, str]:
    cards = [_value(card.name) for card in spec.gpus if card.name]
    first, other, *more = [*cards, NONE, NONE][: max(2, len(cards))]
    labels = {
        NODE_LABEL: node_label(spec.node),
        HOUR: str(hour(from_rfc3339(spec.started))),
        OPEN: "false" if spec.ended else "true",
        CARD: first,
        OTHER_CARD: SEVERAL if more else other,
    }
    if more:
        labels |= dict.fromkeys(map(among_several, cards), "true")
    if spec.suspected_workload:
        labels[SUSPECTED] = "true"
    return labels


def among_several(value: str) -> str:
    """The key for one card of a record that names three or more."""
    return f"card.{GROUP}/{value}"


def values_for(cards: Iterable[CardIdentity]) -> set[str]:
    """A record may know a card by either name."""
    return {_value(name) for card in cards for name in (card.serial, card.uuid) if name}


def copied_from(node: Mapping[str, str], anomaly_key: str) -> dict[str, str]:
    """The Node's own, so that a report can tell its pool and rack after it has gone."""
    keys = [key for key in node if key in _COPIED_ALL_THE_SAME or not key.startswith(_NOT_COPIED)]
    # A site's own have the shortest names.
    keys = sorted(set(keys) - {anomaly_key}, key=lambda key: (len(key), key))
    return {key: node[key] for key in keys[:_MOST_COPIED]}


def _value(name: str) -> str:
    return name if _VALUE.fullmatch(name) else f"{zlib.crc32(name.encode()):08x}"
