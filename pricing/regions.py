"""Groups of regions, by the names that each cloud gives them."""

import re
from collections.abc import Iterable

# Each pattern has a line for AWS and GCP, one for Azure, and one for the sandbox.
_MEMBERS = {
    "us": re.compile(
        r"us-.*"
        r"|(north|south|east|west|central)+us\d*(euap)?|us(gov|dod).*"
        r"|sim-(east|west)"
    ),
    "eu": re.compile(
        r"(eu|eusc|europe)-.*"
        r"|(north|west)europe|(austria|belgium|denmark|finland|france|germany|greece|italy|norway"
        r"|poland|spain|sweden|switzerland|uk)[a-z]+\d*"
        r"|sim-north"
    ),
    "asia": re.compile(
        r"(?!ap-southeast-[246]$)(ap|cn|asia)-.*"  # not Sydney, Melbourne or New Zealand
        r"|[a-z]*(asia|india)[a-z]*|(china|indonesia|japan|korea|malaysia|taiwan)[a-z]+\d*"
    ),
}
GROUPS = tuple(_MEMBERS)


def in_regions(region: str, names: Iterable[str]) -> bool:
    """Whether one of `names` is the region or a group that holds it. False if there are none."""
    return any(
        name == region or (name in _MEMBERS and _MEMBERS[name].fullmatch(region))
        for name in map(plain_name, names)
    )


def plain_name(name: str) -> str:
    """Spells a region as the clouds' APIs do. Azure's portal shows eastus2 as "East US 2"."""
    return "".join(name.lower().split())
