"""A view is a listing, the details of its selected row, and the commands that apply to it."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from tui.actions import Commands
from tui.job_log import JobLog
from tui.paragraph import Block, Paragraph
from tui.session import Session
from tui.table_model import TableModel

R = TypeVar("R")


class View(Generic[R]):
    scope = ""  # of its own actions
    has_long_details = False  # which then get the room that the table does not need
    legend: Sequence[tuple[str, str]] = ()

    def __init__(self, session: Session, model: TableModel[R]) -> None:
        self.session = session
        self.client = session.client
        self.fleet = session.fleet
        self.model = model

    @abstractmethod
    def refresh(self) -> list[Paragraph]:
        """Fill the listing, and give what must be said above it."""

    @abstractmethod
    def title(self, row: R) -> str: ...

    @abstractmethod
    def details(self, row: R, height: int) -> Iterable[Block]: ...

    def commands(self, row: R | None) -> Commands:
        """Asked only while the daemon is connected."""
        return {}

    def log(self, row: R) -> JobLog | None:
        """What scrolls below the details."""
        return None

    def leave(self) -> None:
        """Nothing of it is in sight any more."""
