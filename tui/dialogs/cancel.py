"""The dialog that confirms cancelling a job."""

from functools import partial

from gpud.api import JobView
from gpud.util.wording import job_state, job_time
from tui import styles
from tui.dialogs.dialog import Dialog, OnConfirm
from tui.fetch import Fetch
from tui.paragraph import Paragraph, labelled
from tui.session import Session


class CancelDialog(Dialog):
    def __init__(self, session: Session, job: JobView) -> None:
        super().__init__(session, "End it", f"Cancel job {job['id']}?")
        self._cancel.label = "Keep it"  # The usual "Cancel" would read as cancelling the job.
        self._first = job
        self._job = Fetch(session, self.client.job, after=("job",))

    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        id = self._first["id"]
        job = self._job(id) or self._first
        if job["ended_at"] is not None:
            return [Paragraph(f"Job {id} has already ended: {job_state(job)}.")], None
        if ran := job_time(job, self.session.fleet.clock()):
            loss = f"! It started {ran} ago. Whatever it has not saved is lost."
            headline = Paragraph(loss, f"bold {styles.WARNING}")
        else:
            headline = Paragraph("It has not started, so no work is lost.", "bold")
        facts = [labelled("Command", job["command"]), labelled("Now", job["reason"])]
        cancel = partial(self.session.send, f"cancel job {id}", partial(self.client.cancel_job, id))
        return [headline, Paragraph(""), *facts], cancel
