"""Which of EC2's vCPU quotas an instance type draws on."""

import re
from collections.abc import Collection, Sequence

from pricing.offers import Market, Offer
from pricing.quotas import Need, Quota

_CODES: dict[tuple[str, Market], str] = {
    ("G and VT", "spot"): "L-3819A6DF",
    ("G and VT", "on-demand"): "L-DB2E81BA",
    ("P", "spot"): "L-7212CCBC",
    ("P", "on-demand"): "L-417A185B",
    ("P5", "spot"): "L-C4BD4855",
    ("Standard", "spot"): "L-34B43A08",
    ("Standard", "on-demand"): "L-1216C47A",
}
NAMES = {code: f"{family} {market}" for (family, market), code in _CODES.items()}
P5_SPOT = _CODES["P5", "spot"]  # where it does not exist, one quota covers every P type
CPU_ONLY = (_CODES["Standard", "spot"], _CODES["Standard", "on-demand"])

_STANDARD = re.compile(r"(?!dl|hpc|inf|mac|trn)[acdhimrtz]")


def quota_code(instance_type: str, market: Market, existing: Collection[str]) -> str | None:
    """Returns the code of a type's quota, or None if that is unknown or not among `existing`."""
    family = ""
    if instance_type.startswith(("g", "vt")):
        family = "G and VT"
    elif _STANDARD.match(instance_type):
        family = "Standard"
    elif instance_type.startswith("p5") and market == "spot" and P5_SPOT in existing:
        family = "P5"
    elif instance_type.startswith("p"):
        # Beside a P5 quota, the other is named "P4, P3 and P2", which leaves out later types.
        is_named = instance_type.startswith(("p2", "p3", "p4"))
        family = "P" if is_named or market != "spot" or P5_SPOT not in existing else ""
    code = _CODES.get((family, market))
    return code if code in existing else None


def needs(offer: Offer, quotas: Sequence[Quota]) -> list[Need]:
    here = {each.id: each for each in quotas if (each.cloud, each.region) == ("aws", offer.region)}
    code = quota_code(offer.instance_type, offer.market, here)
    return [Need(here[code], offer.cpus)] if code else []
