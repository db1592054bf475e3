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


def _upgrade_machine(machine: Record) -> None:
    machine.pop("holds_results", None)  # The machine itself is now asked what it holds.
    was_preempted = machine.pop("was_preempted", False)
    machine["stop_reason"] = _reason(machine["stop_reason"])
    if was_preempted and machine["stop_reason"]:
        machine["stop_reason"]["kind"] = "preempted"
    for holder in filter(None, (machine["stop"], machine.get("farewell"))):
        holder["reason"] = _reason(holder["reason"])
    machine["failure"] = _failure(machine["failure"])


def _upgrade_job(job: Record) -> None:
    if output := job.pop("output", None):
        job["outputs"] = [output]
    if job.get("fate") == "remove":
        del job["fate"]  # The job chooses again, this time on the machine's own listing.
    _upgrade_template(job)


def _upgrade_template(record: Record) -> None:
    if record.get("template"):
        _upgrade_machine(record["template"])


def _reason(text: Any) -> Any:
    return {"kind": from_format_1(text).kind, "text": text} if isinstance(text, str) else text


def _failure(text: Any) -> Any:
    if not isinstance(text, str):
        return text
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
