"""`gpuwarden explain CODE`: what a code means, and what the policy in force does about it."""

import re
from argparse import Namespace

from agent.config.schema import Config
from agent.errors import UserError
from agent.policy import catalog
from agent.policy.ledger import how_often
from agent.policy.terms import NEXT_STEP, Ruling, Tier
from detectors.finding import Finding, Kind
from detectors.kernel.messages import NVLINK5_XIDS, RECOVERY_XID

_EFFECTS = {
    Tier.ISOLATE: "the node is tainted and its pods are warned",
    Tier.RESTART: "the workload that was hit should restart; the node stays in service",
    Tier.IGNORE: "it is counted and logged; the node stays in service",
}
_CODE = r"(?:(s?xid)[ :-]?)?([0-9]{1,6})"


def main(options: Namespace, config: Config) -> int:
    asked = " ".join(options.code).lower()
    if not re.fullmatch(f"{_CODE}(?:,? {_CODE})*", asked):
        raise UserError(f"'{asked}' is not a code. Give its number, as in: gpuwarden explain 79")
    for kind, digits in re.findall(_CODE, asked):
        code = int(digits)
        _explain(Kind(kind or ("sxid" if code >= catalog.FIRST_SXID else "xid")), code, config)
    return 0


def _explain(kind: Kind, code: int, config: Config) -> None:
    policy = config.policy()
    ruling = policy.rule(Finding(kind, code=code))
    if (kind, code) in policy.overrides:
        facts = [*_effect(ruling), ("Source", "an override in the config")]
    elif kind is Kind.SXID:
        facts = _sxid_facts(code, ruling)
    else:
        facts = _xid_facts(code, ruling)
    print(f"{ruling.name}: {ruling.meaning}")
    for label, text in facts:
        print(f"  {label:<11} {text}")


def _effect(ruling: Ruling) -> list[tuple[str, str]]:
    facts = [("Tier", f"{ruling.tier}: {_EFFECTS[ruling.tier]}")]
    worst = ruling.tier
    if escalation := ruling.escalation:
        worst = escalation.tier
        facts.append(("Escalates", f"to {worst} when seen on one device {how_often(escalation)}"))
    if worst is Tier.ISOLATE:
        facts.append(("Repair", f"{ruling.repair}: {NEXT_STEP[ruling.repair]}"))
    return facts


def _xid_facts(code: int, ruling: Ruling) -> list[tuple[str, str]]:
    if code == RECOVERY_XID:
        return [
            ("Tier", "decided by the number after 'to'"),
            ("0x0", "withdraws what an earlier Xid 154 asked of that GPU"),
            *(
                (f"{number:#x}", f"isolate, repair {repair}: {meaning}")
                for number, (repair, meaning) in catalog.RECOVERY_ACTIONS.items()
            ),
            ("others", "isolate, repair reboot"),
        ]
    if code in NVLINK5_XIDS:
        return [
            ("Tier", "decided by the registers on the line; if no rule fits, 'Fatal' isolates"),
            ("Repair", f"{ruling.repair}, if it isolates"),
            ("Decode", "pipe the line to: gpuwarden scan -"),
        ]
    row = catalog.xids().get(code)
    source = f"NVIDIA's {row.source}" if row else "not in the table; an Xid 154 can still isolate"
    return [*_effect(ruling), ("Source", source)]


def _sxid_facts(code: int, ruling: Ruling) -> list[tuple[str, str]]:
    row = catalog.sxids().get(code)
    facts = _effect(ruling)
    if ruling.tier is not Tier.ISOLATE:
        facts.append(("Escalates", "to isolate, repair reboot, if printed as Fatal or Severity 1"))
    source = f"NVIDIA's Fabric Manager guide: {row.fatal} fatal" if row else "not in the table"
    return [*facts, ("Source", source)]
