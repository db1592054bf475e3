"""The Offers view: every offer of the configured clouds."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from gpud.api import Filters, OfferList, OfferView, QuotaView
from gpud.util.durations import format_duration
from gpud.util.wording import gpu_label, hourly, price_trend
from tui import styles
from tui.actions import Commands, key_of
from tui.dialogs.fields import fields_of, filters_of
from tui.dialogs.plans import LaunchDialog
from tui.dialogs.quota import QuotaDialog
from tui.fetch import Fetch
from tui.formatting import MISSING, place
from tui.paragraph import Block, Paragraph, labelled
from tui.session import Session
from tui.table_model import Column, TableModel, number
from tui.views.view import View

FIRST_ROWS = 200
EVERY_S = 300
TREND_CANDIDATES = 20
_EVERYTHING = Filters(market="any")


class Row(NamedTuple):
    offer: OfferView
    key: str
    gpu: str
    place: str
    search_text: str


def _row(offer: OfferView) -> Row:
    gpu, where = gpu_label(offer["gpu"], offer["gpu_count"]), place(offer)
    key = f"{where} {offer['instance_type']} {gpu} {offer['market']}"
    search_text = f"{key} {'skipped ' + offer['skipped'] if offer['skipped'] else ''}"
    return Row(offer, key, gpu, where, search_text.lower().replace("×", "x"))


_COLUMNS: list[Column[Row]] = [
    Column("GPU", attrgetter("gpu"), attrgetter("gpu")),
    number("VRAM", lambda row: row.offer["vram_gb"], drop_order=7),
    number("CPUS", lambda row: row.offer["cpus"], drop_order=6),
    number("RAM", lambda row: row.offer["memory_gb"], drop_order=8),
    Column("TYPE", lambda row: row.offer["instance_type"], min_width=14, drop_order=2),
    Column("PLACE", attrgetter("place"), attrgetter("place"), min_width=22),
    Column("MARKET", lambda row: row.offer["market"], drop_order=1),
    number("$/H", lambda row: row.offer["price_per_hour"], ".4f", drop_order=4),
    number("TOTAL", lambda row: row.offer["total_per_hour"], ".4f"),
    Column(
        "RISK",
        lambda row: (row.offer["risk"] or MISSING).removesuffix(" a month"),
        lambda row: row.offer["interruptions_per_hour"] / (row.offer["price_per_hour"] or 1),
        drop_order=3,
    ),
    Column(
        "SKIPPED", lambda row: row.offer["skipped"] or "", width=500, min_width=12, drop_order=5
    ),
]


class OffersView(View[Row]):
    scope = "offer"
    legend = (
        ("×", "Skipped: it would not be launched, and the details say why"),
        ("TOTAL", "$/H with the disk, the address and the likely cost of interruptions"),
        ("RISK", "The cloud's own rating of interruptions; not comparable across clouds"),
    )

    def __init__(self, session: Session) -> None:
        model = TableModel(
            _COLUMNS,
            attrgetter("key"),
            attrgetter("search_text"),
            mark=lambda row: "×" if row.offer["skipped"] else " ",
            is_dim=lambda row: row.offer["skipped"],
        )
        super().__init__(session, model)
        self._first = Fetch(session, self._read)
        self._all = Fetch(session, self._read, EVERY_S, after=("refused", "quota"))
        self._trend = Fetch(session, self._read_trend, debounce=True)
        self._quotas = Fetch(session, self.client.quotas, after=("quota",), debounce=True)

    def refresh(self) -> list[Paragraph]:
        """Shows the best offers first, because reading all of a large cloud's takes a moment."""
        first = self._all.value or self._first(FIRST_ROWS)
        if first is None:
            return self._first.status_lines("offers")
        found, rows = first
        is_whole = found["is_complete"] and found["matches"] == len(rows)
        found, rows = self._all(None) or first
        self.model.fill(rows)
        notes = [Paragraph(note, styles.WARNING) for note in found["notes"]]
        return notes if is_whole and not self._all.error else self._all.status_lines("rest") + notes

    def title(self, row: Row) -> str:
        offer = row.offer
        memory = f" with {offer['vram_gb']:g} GB" if offer["gpu"] else ""
        host = f"{offer['cpus']:g} vCPUs, {offer['memory_gb']:g} GB RAM"
        return f"{offer['instance_type']}: {row.gpu}{memory}, {host}"

    def details(self, row: Row, height: int) -> Iterator[Block]:
        offer = row.offer
        if skipped := offer["skipped"]:
            is_quota = offer["skip_kind"] == "quota"
            remedy = f". Press {key_of('offer.ask_quota')} to ask for more." * is_quota
            yield labelled("Skipped", skipped + remedy, styles.WARNING)
        yield labelled("Total", _sum(offer))
        age = format_duration(offer["price_age_s"])
        yield labelled("Price", f"{offer['market']} in {row.place}; {offer['source']}, {age} old")
        yield labelled("Trend", self._describe_trend(row))
        yield labelled("Risk", _risk(offer))
        yield labelled("Quota", self._headroom(offer))

    def commands(self, row: Row | None) -> Commands:
        if row is None:
            return {}
        fields, show = fields_of(row.offer), self.session.open
        return {
            "offer.launch": partial(show, LaunchDialog, fields, row.offer),
            "offer.ask_quota": partial(show, QuotaDialog, fields),
        }

    def _read(self, limit: int | None) -> tuple[OfferList, list[Row]]:
        found = self.client.offers(_EVERYTHING, limit, hurry=limit is not None)
        return found, list(map(_row, found["offers"]))

    def _read_trend(self, key: str, filters: Filters) -> list[float]:
        offers = self.client.offers(filters, TREND_CANDIDATES, history=True)["offers"]
        days = next((each.get("history", []) for each in offers if _row(each).key == key), [])
        return [price for _, price in days]

    def _describe_trend(self, row: Row) -> str:
        prices = self._trend(row.key, filters_of(fields_of(row.offer)))
        if prices is None:
            return self._trend.error or "…"
        if len(prices) < 2:
            return "none yet: it takes two days of prices"
        span = f"{min(prices):.4f} to {max(prices):.4f} over {len(prices)} days"
        return f"{price_trend(prices)}  {span}"

    def _headroom(self, offer: OfferView) -> str:
        found = self._quotas(filters_of(fields_of(offer)))
        if found is None:
            return self._quotas.error or "…"
        return "; ".join(map(_room, found["quotas"])) or "not known, so a launch is tried"


def _sum(offer: OfferView) -> str:
    parts = {
        "price": offer["price_per_hour"],
        "disk": offer["disk_per_hour"],
        "IP": offer["ip_per_hour"],
        "risk": offer["interruptions_per_hour"],
    }
    terms = " + ".join(f"{amount:.4f} {name}" for name, amount in parts.items() if amount)
    return f"{hourly(offer['total_per_hour'])} = {terms}"


def _risk(offer: OfferView) -> str:
    if offer["market"] != "spot":
        return "none: on-demand machines are not preempted"
    return f"{offer['cloud']} rates it {offer['risk']}" if offer["risk"] else "spot, and not rated"


def _room(quota: QuotaView) -> str:
    if quota["limit"] is None or quota["free"] is None:
        return f"{quota['name']}: not known"
    return f"{quota['free']:g} of {quota['limit']:g} {quota['unit']} free ({quota['name']})"
