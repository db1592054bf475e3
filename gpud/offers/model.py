"""Stores each region's offers and quotas, its past prices, and its refusals and preemptions."""

import sys
import zlib
from collections import Counter

import msgspec
from msgspec import Struct

from gpud.store.backlog import BackloggedDatabase
from pricing.offers import Offer
from pricing.quotas import Quota

HISTORY_DAYS = 90
FAILURE_HOURS = 7 * 24
DAY_S = 86400

OfferKey = tuple[str, str, str, str, str]


class RegionPrices(Struct):
    fetched_at: float
    offers: list[Offer]
    quotas: list[Quota] = []
    quotas_at: float = 0
    quota_error: str | None = None


class PriceCache:
    def __init__(self, db: BackloggedDatabase) -> None:
        self._db = db

    def load(self, cloud: str, version: str) -> dict[str, RegionPrices]:
        """Returns the regions cached under `version`, and deletes those of any other version."""
        self._write("DELETE FROM prices WHERE cloud = ? AND version != ?", cloud, version)
        rows = self._db.execute(
            "SELECT region, prices FROM prices WHERE cloud = ? AND version = ?", [cloud, version]
        )
        return {region: _decode(prices) for region, prices in rows}

    def save(self, cloud: str, version: str, region: str, prices: RegionPrices) -> None:
        packed = msgspec.msgpack.encode(prices)
        self._write("REPLACE INTO prices VALUES (?, ?, ?, ?)", cloud, region, version, packed)

    def drop(self, cloud: str, region: str) -> None:
        self._write("DELETE FROM prices WHERE cloud = ? AND region = ?", cloud, region)

    def add_to_history(self, cloud: str, region: str, prices: RegionPrices) -> None:
        """Stores one row a day, with each type's last price in the region's cheapest zone."""
        dearest_first = sorted(prices.offers, key=lambda offer: -offer.price_per_hour)
        lowest = {_product(offer): offer.price_per_hour for offer in dearest_first}
        packed = zlib.compress(msgspec.msgpack.encode(lowest))
        day = prices.fetched_at // DAY_S
        self._write("REPLACE INTO price_history VALUES (?, ?, ?, ?)", cloud, region, day, packed)

    def history(self, offer: Offer) -> list[tuple[float, float]]:
        """Returns (start of day, price) for each day that has a price, oldest first."""
        rows = self._db.execute(
            "SELECT day, lowest FROM price_history WHERE cloud = ? AND region = ? ORDER BY day",
            [offer.cloud, offer.region],
        )
        days = ((day, msgspec.msgpack.decode(zlib.decompress(lowest))) for day, lowest in rows)
        product = _product(offer)
        return [(day * DAY_S, lowest[product]) for day, lowest in days if product in lowest]

    def count_failure(self, offer: Offer, now: float) -> None:
        """Counts a refusal or a preemption, at most once an hour for each offer."""
        key = msgspec.json.encode(offer.key).decode()
        self._write("INSERT OR IGNORE INTO mishaps VALUES (?, ?)", key, now // 3600)

    def failure_counts(self, now: float) -> Counter[OfferKey]:
        since = now // 3600 - FAILURE_HOURS
        rows = self._db.execute("SELECT offer FROM mishaps WHERE hour > ?", [since])
        return Counter(msgspec.json.decode(key, type=OfferKey) for (key,) in rows)

    def prune(self, now: float) -> None:
        self._write("DELETE FROM price_history WHERE day <= ?", now // DAY_S - HISTORY_DAYS)
        self._write("DELETE FROM mishaps WHERE hour <= ?", now // 3600 - FAILURE_HOURS)

    def _write(self, statement: str, *values: object) -> None:
        with self._db.atomic("drop"):  # Prices are large, and can be fetched again.
            self._db.execute(statement, values)


def _product(offer: Offer) -> str:
    return f"{offer.instance_type} {offer.market}"


def _decode(packed: bytes) -> RegionPrices:
    prices = msgspec.msgpack.decode(packed, type=RegionPrices)
    # Thousands of offers share a few names; a copy for each would triple the memory.
    for offer in prices.offers:
        for field in ("cloud", "region", "zone", "instance_type", "source", "gpu", "arch"):
            if text := getattr(offer, field):
                msgspec.structs.force_setattr(offer, field, sys.intern(text))
    return prices
