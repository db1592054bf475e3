"""The dialog that asks a cloud for more quota."""

import math
from collections.abc import Mapping
from functools import partial

from gpud.api import QuotaRequestView
from tui import styles
from tui.dialogs.dialog import Dialog, OnConfirm
from tui.dialogs.fields import amount, filters_of, form
from tui.fetch import Fetch
from tui.paragraph import Paragraph
from tui.session import Session

_FIELDS = ["GPU", "Machines", "Market", "Cloud", "Region", "vCPUs"]


class QuotaDialog(Dialog):
    def __init__(self, session: Session, values: Mapping[str, str]) -> None:
        fields = form(_FIELDS, {"Machines": "1", **values})
        super().__init__(session, "Request", "Ask for quota", fields=fields)
        self._plan = Fetch(session, self.client.request_quota, debounce=True)

    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        typed = {"Machines": "1", **self.typed}
        if "GPU" not in typed:
            return [Paragraph("Name a GPU, and how many more machines of it should fit.")], None
        wanted = filters_of(typed), math.ceil(amount(typed, "Machines"))
        plan = self._plan(*wanted)
        if self._plan.error:
            return [Paragraph(self._plan.error, styles.BAD)], None
        if plan is None:
            return [self._plan.waiting("Reading the quotas")], None
        paragraphs = [Paragraph(f"The cheapest match is {plan['offer']}.", "bold")]
        if not plan["requests"]:
            return [*paragraphs, Paragraph("Its quotas have room already.", styles.GOOD)], None
        for request in plan["requests"]:
            paragraphs.append(Paragraph(f"{request['quota']['name']}, {describe_request(request)}"))
            if caution := request["quota"]["caution"]:
                paragraphs.append(Paragraph(caution, styles.WARNING))
        file = partial(self.client.request_quota, *wanted, file=True)
        return paragraphs, partial(self.session.send, "request quota", file, then_show="quotas")


def describe_request(request: QuotaRequestView) -> str:
    quota = request["quota"]
    change = f"from {quota['limit'] or 0:g} to {request['new_limit']:g} {quota['unit']}"
    return f"{change}: {request['status']}. {request['detail']}".strip()
