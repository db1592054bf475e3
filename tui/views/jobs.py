"""The Jobs view: the pools, the jobs with unfinished ones first, and the selected job's log."""

from collections.abc import Iterator
from functools import partial

from gpud.api import JobView, PoolView
from gpud.util.durations import format_duration
from gpud.util.wording import hourly, job_place, job_state, job_time, shortened
from tui import styles
from tui.actions import Commands, key_of
from tui.dialogs.cancel import CancelDialog
from tui.fetch import Fetch
from tui.fleet import REFRESHED, REQUEST_DONE
from tui.formatting import MISSING
from tui.job_log import JobLog
from tui.paragraph import Block, Paragraph, labelled
from tui.session import Session
from tui.subcommand import run_gpud
from tui.table_model import Cell, Column, TableModel, number
from tui.views.view import View

EVERY_S = 5  # A running job's cost grows without any event, so the list is polled.
MAX_POOLS = 3
COMMAND_IN_TITLE = 60
LONGEST_COMMAND = 200
TALL_HEIGHT = 12
_CHANGES = ("job", "finished")


class JobsView(View[JobView]):
    scope = "job"
    has_long_details = True
    legend = (
        ("!", "Its output has not been copied back; the details say why"),
        ("TRIES", "How often it was started, counting restarts after a preemption"),
        ("TIME", "From its first start to its end"),
        ("The log", "Its end, live. It holds still while you scroll back, until you go to its end"),
    )

    def __init__(self, session: Session) -> None:
        columns: list[Column[JobView]] = [
            number("ID", lambda job: job["id"], "d"),
            Column("STATE", lambda job: (job_state(job), styles.job_style(job))),
            Column("COMMAND", lambda job: job["command"], min_width=16),
            Column("MACHINE", lambda job: job_place(job) or MISSING, min_width=10, drop_order=2),
            number("TRIES", lambda job: job["attempts"], drop_order=3),
            Column("TIME", self._time, self._seconds, is_number=True, drop_order=1),
            number("COST $", lambda job: job["cost"], ".4f"),
            Column("REASON", lambda job: job["reason"], width=500, min_width=10, drop_order=4),
        ]
        super().__init__(session, TableModel(columns, lambda job: job["id"], _search_text, _mark))
        self._jobs = Fetch(session, self._read, EVERY_S, after=(*_CHANGES, REQUEST_DONE))
        self._pools = Fetch(session, self.client.pools, EVERY_S, after=_CHANGES)
        self._node = 0
        self._log: JobLog | None = None
        self._followed: tuple[int, ...] = ()

    def refresh(self) -> list[Paragraph]:
        jobs, pools = self._jobs(), self._pools() or []
        self.model.fill(jobs or ())
        notes = self._jobs.status_lines("jobs")
        if self._pools.error and not notes:
            notes = self._pools.status_lines("pools")
        busiest = sorted(pools, key=lambda pool: (-pool["running"], -pool["queued"]))
        notes += map(_describe_pool, busiest[:MAX_POOLS])
        if rest := busiest[MAX_POOLS:]:
            notes.append(Paragraph(", ".join(pool["name"] for pool in rest), label="Also "))
        if jobs == []:
            notes.append(Paragraph("No jobs yet. Start one with: gpud run --gpu L4 -- COMMAND"))
        return notes

    def title(self, row: JobView) -> str:
        node = f", node {self._node}" * (len(row["machines"]) > 1)
        return f"job {row['id']}{node}: {row['command']}"

    def log(self, row: JobView) -> JobLog | None:
        if self._followed[:1] != (row["id"],) or self._node >= len(row["machines"]):
            self._node = 0
        wanted = row["id"], self._node, self.fleet.connections, self.fleet.event_counts[REFRESHED]
        if wanted != self._followed:
            self.leave()
            if self.fleet.is_live:
                self._log, self._followed = JobLog(self.session, row["id"], self._node), wanted
        return self._log

    def leave(self) -> None:
        if self._log:
            self._log.close()
        self._log, self._followed = None, ()

    def details(self, row: JobView, height: int) -> Iterator[Block]:
        log = self._log
        state = f"{job_state(row)}: " * (row["ended_at"] is not None)
        yield labelled("State", state + row["reason"], styles.job_style(row))
        if log and log.error and self.fleet.is_live:
            yield labelled("Log", f"{log.error} ({key_of('view.refresh')} tries again)", styles.BAD)
        if row["left"]:
            style = styles.BAD if row["is_output_missing"] else styles.PLAIN
            yield labelled("Left", row["left"], style)
        elif row["output"]:
            yield labelled("Output", f"goes to {', '.join(row['outputs'])}")
        if row["deadline"] is not None and row["ended_at"] is None:
            left_s = row["deadline"] - self.fleet.clock()
            yield labelled("Deadline", f"in {format_duration(left_s)}" if left_s > 0 else "passed")
        if len(row["machines"]) > 1:
            yield labelled("Nodes", ", ".join(row["machines"]))
        if len(row["command"]) > COMMAND_IN_TITLE and height >= TALL_HEIGHT:
            yield labelled("Command", shortened(row["command"], LONGEST_COMMAND))
        if log and log.is_empty and not log.error:
            yield labelled("Log", "empty" if log.is_read else "…", styles.DIM)

    def commands(self, row: JobView | None) -> Commands:
        commands: Commands = {}
        if row and row["ended_at"] is None:
            commands["job.cancel"] = partial(self.session.open, CancelDialog, row)
        if row and self._log and not self._log.is_empty:
            node = ["--node", str(self._node)] * bool(self._node)
            words = ["logs", str(row["id"]), *node]
            commands["job.whole_log"] = partial(run_gpud, self.session, *words)
        if row and len(row["machines"]) > 1:
            commands["job.next_node"] = self._next_node
        return commands

    def _next_node(self) -> None:
        self._node += 1

    def _read(self) -> list[JobView]:
        def place(job: JobView) -> tuple[bool, bool, int]:
            is_queued = job["state"] == "queued"
            return job["is_settled"], is_queued, job["id"] if is_queued else -job["id"]

        return sorted(self.client.jobs(), key=place)

    def _time(self, job: JobView) -> str:
        return job_time(job, self.fleet.clock()) or MISSING

    def _seconds(self, job: JobView) -> float:
        end = job["ended_at"] or self.fleet.clock()
        return end - (job["started_at"] or end)


def _search_text(job: JobView) -> str:
    texts = [job["id"], job["state"], job["command"], *job["machines"], job["pool"], job["reason"]]
    return " ".join(map(str, filter(None, texts))).lower()


def _mark(job: JobView) -> str | Cell:
    return ("!", f"bold {styles.BAD}") if job["is_output_missing"] else " "


def _describe_pool(pool: PoolView) -> Paragraph:
    size = f"{pool['running']} of {pool['max']} up, {pool['busy']} busy, {pool['queued']} queued"
    billing = hourly(pool["billing_per_hour"])
    text = f"{pool['name']}: {size}, {billing}; {pool['note'] or pool['needs']}"
    return Paragraph(text, styles.WARNING if pool["note"] else styles.PLAIN, "Pool ")
