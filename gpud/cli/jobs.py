"""`gpud jobs`, `logs` and `cancel`."""

import json
import sys
import time
from collections.abc import Iterable
from itertools import chain

import click

from gpud.api import JobUpdate, JobView
from gpud.cli.output import (
    confirm,
    detaching_on_interrupt,
    json_option,
    print_facts,
    print_json,
    print_note,
    print_result,
    print_table,
    timestamp,
    yes_option,
)
from gpud.client import Client
from gpud.util.wording import describe_ending, dollars, job_place, job_state, job_time, shortened

ROWS_SHOWN = 20
COMMAND_WIDTH = 40
CANCEL_WAIT_S = 45
CANCEL_POLL_S = 0.2
FIRST_TAIL_BYTES = 64_000
_MOST = 10**9


def _job_id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < len(str(_MOST))):
        raise click.BadParameter(f'"{text[:40]}" is not a job\'s number. `gpud jobs` lists them.')
    return int(text)


# In --help: Jobs 2, jobs
@click.command()
@click.argument("job_id", metavar="[ID]", type=_job_id, required=False)
@click.option("--all", "show_all", is_flag=True, help=f"Show more than the last {ROWS_SHOWN}.")
@json_option
def jobs(job_id: int | None, show_all: bool, as_json: bool) -> None:
    """Show the jobs, and what each has cost.

    Those that are not finished are always shown. --json gives a list, with the last 1,000 others.

    Example: gpud jobs 12
    """
    client = Client()
    if job_id is not None:
        found = [client.job(job_id)]
    elif show_all:
        found = client.jobs(_MOST)
    else:
        found = client.jobs() if as_json else client.jobs(ROWS_SHOWN)
    if as_json:
        print_json(found)
    elif job_id is not None:
        _print_job(found[0])
    elif not found:
        click.echo("No jobs. Start one with: gpud run --gpu L4 -- python train.py")
    else:
        _print_jobs(found)
        if not show_all and sum(job["is_settled"] for job in found) >= ROWS_SHOWN:
            print_note("Any earlier ones are shown with --all.")


def _print_jobs(found: list[JobView]) -> None:
    now = time.time()
    rows = [
        [
            job["id"],
            job_state(job),
            shortened(job["command"], COMMAND_WIDTH),
            job_place(job),
            job["attempts"],
            job_time(job, now),
            f"${job['cost']:.4f}",
            job["reason"],
        ]
        for job in found
    ]
    headers = ["ID", "STATE", "COMMAND", "MACHINE", "ATTEMPTS", "TIME", "COST", "REASON"]
    print_table(headers, rows, right=["ID", "ATTEMPTS", "TIME", "COST"])
    for job in found:
        if job["is_output_missing"]:
            print_note(f"! Job {job['id']}: {job['left'] or job['reason']}")


def _print_job(job: JobView) -> None:
    facts = {
        "Command": job["command"],
        "State": job_state(job),
        "Reason": job["reason"],
        "Machines": ", ".join(job["machines"]),
        "Pool": job["pool"],
        "Queued": timestamp(job["created_at"]),
        "Started": timestamp(job["started_at"]),
        "Ended": timestamp(job["ended_at"]),
        "Deadline": timestamp(job["deadline"]),
        "Time": job_time(job, time.time()),
        "Attempts": job["attempts"],
        "Cost": dollars(job["cost"]),
        "Output": ", ".join(job["outputs"]) or None,
        "Left": job["left"],
    }
    click.echo(f"Job {job['id']}")
    print_facts(facts)


# In --help: Jobs 3, logs
@click.command()
@click.argument("job_id", metavar="ID", type=_job_id)
@click.option("--follow", "-f", is_flag=True, help="Keep showing it until the job has finished.")
@click.option("--tail", "-n", type=click.IntRange(0, _MOST), metavar="N", help="Its last N lines.")
@click.option("--node", type=int, default=0, metavar="N", help="Of this node. The first is 0.")
@json_option
def logs(job_id: int, follow: bool, tail: int | None, node: int, as_json: bool) -> None:
    """Show or follow a job's log.

    Ctrl-C never ends the job. --json gives one object a line: the job, and a piece of its log.

    Example: gpud logs 12 -f --tail 50
    """
    from gpud.cli.following import LogWriter, show_updates, updates_until_settled

    client = Client()
    updates: Iterable[JobUpdate]
    if tail is not None:
        last = _last_lines(client, job_id, node, tail)
        later = updates_until_settled(client, job_id, last["offset"], node) if follow else []
        updates = chain([last], later)
    elif follow:
        updates = updates_until_settled(client, job_id, 0, node)
    else:
        updates = client.follow_job(job_id, 0, node, until_settled=False)

    if as_json:
        for update in updates:
            click.echo(json.dumps(update))
        return
    log = LogWriter(sys.stdout)
    if follow:
        print_note(*describe_ending(show_updates(updates, log)))
        return
    try:
        for update in updates:
            log.write(update["log"])
    finally:
        log.end_line()
    if not update["offset"]:
        print_note(f"Job {job_id} has no log: {update['job']['reason'].rstrip('.')}.")


def _last_lines(client: Client, id: int, node: int, count: int) -> JobUpdate:
    size = FIRST_TAIL_BYTES
    while True:
        with client.follow_job(id, -size, node, until_settled=False) as stream:
            updates = list(stream)
        text = "".join(update["log"] for update in updates)
        whole_end = text.endswith("\n")
        lines = text.removesuffix("\n").rsplit("\n", count)
        if len(lines) > count or updates[-1]["offset"] <= size:
            kept = "\n".join(lines[-count:]) + "\n" * whole_end if count else ""
            return updates[-1] | {"log": kept}
        size *= 8


# In --help: Jobs 4, cancel
@click.command()
@click.argument("job_ids", metavar="ID...", type=_job_id, nargs=-1, required=True)
@yes_option
@json_option
def cancel(job_ids: tuple[int, ...], yes: bool, as_json: bool) -> None:
    """End a job, or take it off the queue.

    Asks first if it has started. Returns once it has ended.

    Example: gpud cancel 12 13
    """
    client = Client()
    before = [client.job(id) for id in dict.fromkeys(job_ids)]
    unfinished = [job for job in before if job["ended_at"] is None]
    if not yes and (started := [job for job in unfinished if job["started_at"] is not None]):
        for job in started:
            age = job_time(job, time.time())
            print_note(f"Job {job['id']} started {age} ago: {job['command']}")
        confirm(f"End {'it' if len(started) == 1 else 'them'}?", "ending a job that has started")
    # Queued jobs are cancelled first, or one would take the machine that a running job frees.
    unsettled = [job for job in before if not job["is_settled"]]
    for job in sorted(unsettled, key=lambda job: job["started_at"] is not None):
        client.cancel_job(job["id"])
    give_up_at = time.monotonic() + CANCEL_WAIT_S
    with detaching_on_interrupt():
        after = [_once_ended(client, job["id"], give_up_at) for job in before]
    print_result(as_json, after, *map(_describe_cancel, before, after))


def _describe_cancel(was: JobView, job: JobView) -> str:
    name = f"Job {job['id']}"
    if job["ended_at"] is None:
        return f"{name} is being cancelled, and the daemon carries on with that: {job['reason']}"
    if was["ended_at"] is None and job["state"] == "cancelled":
        return f"{name} is cancelled."
    return f"{name} had already ended: {job_state(job)}."


def _once_ended(client: Client, id: int, give_up_at: float) -> JobView:
    while (job := client.job(id))["ended_at"] is None and time.monotonic() < give_up_at:
        time.sleep(CANCEL_POLL_S)
    return job
