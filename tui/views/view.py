"""The base class of views. A view has a table, details of the selected row, and commands."""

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
    scope = ""  # The ids of the view's own actions begin with this.
    has_long_details = False  # If it is true, the details get all the room that the table leaves.
    legend: Sequence[tuple[str, str]] = ()

    def __init__(self, session: Session, model: TableModel[R]) -> None:
        self.session = session
        self.client = session.client
        self.fleet = session.fleet
        self.model = model

    @abstractmethod
    def refresh(self) -> list[Paragraph]:
        """Fills the table, and returns the notes to show above it."""

    @abstractmethod
    def title(self, row: R) -> str: ...

    @abstractmethod
    def details(self, row: R, height: int) -> Iterable[Block]: ...

    def commands(self, row: R | None) -> Commands:
        """Returns the commands for the row. It is called only while the daemon is connected."""
        return {}

    def log(self, row: R) -> JobLog | None:
        """Returns the log to show below the details, if the row has one."""
        return None

    def leave(self) -> None:
        """Releases what the view follows. It is called when the view is hidden or has no row."""
