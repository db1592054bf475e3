"""Rewrites the JSON records of format 1 (gpud 0.2.0) in today's shape.

Each function leaves a current record as it is, because the rows that are salvaged from a damaged
database may be of either format.
"""

import json
from collections.abc import Callable
from typing import Any

from gpud.policy.stop_reasons import from_format_1

Record = dict[str, Any]


def upgrade_record(table: str, text: str) -> str:
    """Text that is no record is returned unchanged, for the check for damage to find."""
    try:
        record = json.loads(text)
        UPGRADES[table](record)
    except (ValueError, TypeError, KeyError, AttributeError):
        return text
    return json.dumps(record, separators=(",", ":"))


# These map each section to its fields. OLD:NEW is a field that was also renamed.
MACHINE_SECTIONS = {
    "spec": "requirements free_disk_gb policy policy_name own_policy scheduled_until image cuda "
    "recipe wants_driver data rank_by accepted_price",
    "purpose": "builds made_for group",
    "launch": "generation launch_sent_at:sent_at launched_at:accepted_at choice on_demand_price "
    "fees boot_facts:image needs_driver host_keys public_key start_called_at missing_since "
    "is_being_deleted",
    "status": "since was_ready used failure hint has_notice:has_preemption_notice restarts "
    "farewell:stop_record stop_reason stopped_at scratch_refused_at saved_at",
    "cleanup": "discarded retired untidy:places owing:billed_places doubted:lost_launches "
    "doubted_until:lost_launches_until unlisted",
}
JOB_SECTIONS = {
    "spec": "command docker data outputs retries removes keeps wait_s accounts node_count "
    "launcher per_node",
    "placing": "dropped wanting_since trying is_only_looking looks is_stopped awaits_person "
    "may_wake",
    "run": "has_files was_sent attempts ran_s per_hour started_at",
    "result": "outcome ending:reason ended_at exit_code",
    "collected": "is_collected:is_done has_output is_output_partial output_problem fate "
    "about_output about_machines",
}


def _upgrade_machine(machine: Record) -> None:
    if "spec" in machine:
        return
    machine.pop("holds_results", None)  # The machine itself is now asked what it holds.
    was_preempted = machine.pop("was_preempted", False)
    machine["stop_reason"] = _reason(machine["stop_reason"])
    if was_preempted and machine["stop_reason"]:
        machine["stop_reason"]["kind"] = "preempted"
    for stop in filter(None, (machine["stop"], machine.get("farewell"))):
        stop["reason"] = _reason(stop["reason"])
    machine["failure"] = _failure(machine["failure"])
    machine["goal"] = _goal(machine)
    if made_for := machine.get("made_for"):
        kind, _, name = made_for.partition(" ")
        name, _, key = name.partition(":")
        machine["made_for"] = {"kind": kind, "name": name, "key": key}
    _split(machine, MACHINE_SECTIONS)


def _goal(machine: Record) -> Record | None:
    """Format 1 could hold several goals at once, and then acted on the first of these."""
    request: Record | None = machine.pop("request")
    wants_park = machine.pop("wants_park", False)
    awaited_images = machine.pop("awaited_images", [])
    if machine.pop("removing"):
        return {"type": "remove", "awaited_images": awaited_images}
    if request:
        terms = request.pop("move", None)
        return request | ({"type": "move", "terms": terms} if terms else {"type": "start"})
    return {"type": "park"} if wants_park else None


def _split(record: Record, sections: dict[str, str]) -> None:
    for section, fields in sections.items():
        names = (each.partition(":") for each in fields.split())
        record[section] = {new or old: record.pop(old) for old, _, new in names if old in record}


def _upgrade_job(job: Record) -> None:
    if "spec" in job:
        return
    if output := job.pop("output", None):
        job["outputs"] = [output]
    if job.get("fate") == "remove":
        del job["fate"]  # The job chooses again, this time on the machine's own listing.
    _upgrade_template(job)
    _split(job, JOB_SECTIONS)
    if job["result"]["outcome"] is None:
        job["result"] = None


def _upgrade_template(record: Record) -> None:
    if record.get("template"):
        _upgrade_machine(record["template"])


def _reason(text: str | None) -> Record | None:
    return None if text is None else {"kind": from_format_1(text).kind, "text": text}


def _failure(text: str | None) -> Record | None:
    if text is None:
        return None
    for kind, words in (("no_capacity", " Add --wait"), ("not_ready", " It is ")):
        cause, found, advice = text.partition(words)
        if found:
            return {"kind": kind, "cause": cause, "advice": (found + advice).lstrip()}
    return {"kind": "other", "cause": text}


UPGRADES: dict[str, Callable[[Record], None]] = {
    "machines": _upgrade_machine,
    "jobs": _upgrade_job,
    "pools": _upgrade_template,
}
