"""The Quotas view: each limit, what uses it, and the requests for more."""

from collections.abc import Iterator
from functools import partial

from gpud.api import QuotaList, QuotaRequestView, QuotaView
from tui import styles
from tui.actions import Commands
from tui.dialogs.quota import QuotaDialog, describe_request
from tui.fetch import Fetch
from tui.fleet import REQUEST_DONE
from tui.formatting import MISSING
from tui.paragraph import Block, Paragraph, labelled
from tui.session import Session
from tui.table_model import Cell, Column, TableModel, number
from tui.views.view import View

EVERY_S = 300  # Each read calls every region, so reads are rare.
_STATUS_STYLES = {"pending": styles.CHANGING, "granted": styles.GOOD, "denied": styles.BAD}


class QuotasView(View[QuotaView]):
    scope = "quota"
    legend = (("dim", "A limit of zero; these come last"), (MISSING, "Not known, so still tried"))

    def __init__(self, session: Session) -> None:
        columns: list[Column[QuotaView]] = [
            Column("CLOUD", lambda quota: quota["cloud"], drop_order=2),
            Column("REGION", lambda quota: quota["region"] or "all"),
            Column("QUOTA", lambda quota: quota["name"], min_width=28),
            number("LIMIT", lambda quota: quota["limit"]),
            number("USED", lambda quota: quota["used"], drop_order=4),
            number("FREE", lambda quota: quota["free"]),
            Column("UNIT", lambda quota: quota["unit"], drop_order=3),
            Column("REQUEST", self._latest_request, drop_order=1),
        ]
        super().__init__(session, TableModel(columns, _key, is_dim=self._is_unusable))
        self._quotas = Fetch(session, self._read, EVERY_S, after=(REQUEST_DONE, "quota", "ready"))

    def refresh(self) -> list[Paragraph]:
        found = self._quotas()
        notes = self._quotas.status_lines("quotas")
        if found:
            self.model.fill(found["quotas"])
            notes += [Paragraph(note, styles.WARNING) for note in found["notes"]]
        return notes if notes or self.model.all_rows else [Paragraph("No quota is known.")]

    def title(self, row: QuotaView) -> str:
        return row["name"]

    def details(self, row: QuotaView, height: int) -> Iterator[Block]:
        limit = "an unknown limit" if row["limit"] is None else f"{row['limit']:g}"
        where = f"{row['cloud']} {row['region'] or '(all regions)'}"
        yield labelled("Used", f"{row['used']:g} of {limit} {row['unit']}, in {where}")
        yield labelled("Held by", ", ".join(row["holders"]) or "nothing")
        if row["caution"]:
            yield labelled("Caution", row["caution"], styles.WARNING)
        for request in reversed(self._requests(row)):
            yield labelled("Request", describe_request(request), _STATUS_STYLES[request["status"]])
        yield labelled("Id", row["id"])

    def commands(self, row: QuotaView | None) -> Commands:
        fields = {"Cloud": row["cloud"], "Region": row["region"] or ""} if row else {}
        return {"quota.ask": partial(self.session.open, QuotaDialog, fields)}

    def _read(self) -> QuotaList:
        found = self.client.quotas({})
        found["quotas"].sort(key=lambda quota: quota["limit"] == 0)
        return found

    def _requests(self, quota: QuotaView) -> list[QuotaRequestView]:
        requests = self._quotas.value["requests"] if self._quotas.value else []
        return [request for request in requests if _key(request["quota"]) == _key(quota)]

    def _latest_request(self, quota: QuotaView) -> str | Cell:
        if not (requests := self._requests(quota)):
            return ""
        status, limit = requests[-1]["status"], requests[-1]["new_limit"]
        return f"{status}: {limit:g}", _STATUS_STYLES[status]

    def _is_unusable(self, quota: QuotaView) -> bool:
        return quota["limit"] == 0 and not self._requests(quota)


def _key(quota: QuotaView) -> tuple[str, str | None, str]:
    return quota["cloud"], quota["region"], quota["id"]
