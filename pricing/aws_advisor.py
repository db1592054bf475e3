"""How often spot instances are interrupted, by the data behind AWS's Spot Instance Advisor."""

import msgspec
from msgspec import Raw, Struct, field

from pricing.aws import CPU_TYPES
from pricing.errors import PricingError
from pricing.offers import Offer

URL = "https://spot-bid-advisor.s3.amazonaws.com/spot-advisor-data.json"


class Advice(Struct, frozen=True):
    labels: dict[int, str]  # each band's label; band 0 is interrupted least
    bands: dict[str, dict[str, int]]  # by region and type

    def rate(self, offer: Offer) -> Offer:
        band = self.bands.get(offer.region, {}).get(offer.instance_type)
        if offer.market != "spot" or band is None or band not in self.labels:
            return offer
        return msgspec.structs.replace(
            offer, risk=band / max(self.labels), risk_note=f"{self.labels[band]} a month"
        )


class _Range(Struct):
    index: int
    label: str  # The feed's "max" field disagrees with this label, and is ignored.


class _Rating(Struct):
    band: int = field(name="r")


class _Systems(Struct):
    linux: dict[str, Raw] = field(name="Linux", default={})


class _Document(Struct):
    ranges: list[_Range]
    spot_advisor: dict[str, _Systems]


def read_advice(data: bytes) -> Advice:
    """Parses the Advisor's data, and keeps only the instance types that gpud offers."""
    try:
        document = msgspec.json.decode(data, type=_Document)
        bands = {
            region: {
                name: msgspec.json.decode(rating, type=_Rating).band
                for name, rating in systems.linux.items()
                if name.startswith(("g", "p")) or name in CPU_TYPES
            }
            for region, systems in document.spot_advisor.items()
        }
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PricingError(f"The Spot Instance Advisor's data cannot be read: {error}.") from None
    labels = {each.index: each.label for each in document.ranges}
    if len(labels) < 2 or min(labels) != 0 or not any(bands.values()):
        raise PricingError("The Spot Instance Advisor's data holds no ratings.")
    return Advice(labels, bands)
