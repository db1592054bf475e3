"""The `gpud` command on a VM, which any of its users may run."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
from typing import Any, NoReturn

from gpud.vm.common.host import USERS_SOCKET, Host
from gpud.vm.common.text import spell
from gpud.vm.failsafe.entry import connect

TIMEOUT_S = 60
LONGEST_HOLD_S = 365 * 86400
USAGE = """\
usage: gpud status            say what keeps this machine up, or when it stops
       gpud hold 2h           keep it up for that long
       gpud hold off          end that hold
       gpud hold -- COMMAND   keep it up while COMMAND runs
The other gpud commands are run on your own computer."""
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([dhms])"


def run_command(host: Host, words: list[str]) -> None:
    try:
        if words == ["status"]:
            print(describe(_ask(host, None)))
        elif words[:2] == ["hold", "--"] and words[2:]:
            _hold_around(host, words[2:])
        elif words[:1] == ["hold"] and words[1:] and not words[1].startswith("-"):
            print(_hold(host, seconds=parse_hold(" ".join(words[1:]))))
        elif words[-1:] in (["--help"], ["-h"], ["help"]):
            print(USAGE)
        else:
            _refuse(USAGE)
    except OSError as error:
        sys.exit(f"gpud: the guard did not answer ({error}). Try again.")
    except KeyboardInterrupt:
        sys.exit(130)


def parse_hold(text: str) -> float:
    cleaned = text.strip().lower()
    if cleaned in ("off", "0"):
        return 0
    if not re.fullmatch(f"(?:{_PART} ?){{1,4}}", cleaned):
        _refuse(
            f'gpud: "{text[:40]}" is not a duration. Write it like 90s, 30m, 1h30m or 7d, '
            "or put -- before a command."
        )
    seconds = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(_PART, cleaned))
    if seconds > LONGEST_HOLD_S:
        _refuse(f'gpud: "{text}" is too long. The longest hold is 365d.')
    return seconds


def describe(report: dict[str, Any]) -> str:
    lines = [f"{report['activity'].capitalize()}: {report['reason']}."]
    if report["is_preempted"]:
        lines.append("The cloud is preempting this machine.")
    elif report["stops_in_s"] is None:
        lines.append("No stop is counting down.")
    else:
        when = f"in {spell(report['stops_in_s'])}" if report["stops_in_s"] else "now"
        lines.append(f"It stops {when} ({report['stop_reason']}).")
    if not report["can_stop"]:
        lines.append("It cannot stop itself, so a stop needs gpud running on your own computer.")
    return "\n".join(filter(None, [*lines, report["alert"]]))


def _hold_around(host: Host, command: list[str]) -> None:
    """Takes a hold and execs the command, so its status and signals need no passing on."""
    _hold(host, pid=os.getpid(), name=os.path.basename(command[0]))
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        print(f"gpud: cannot run {command[0]}: {cause}", file=sys.stderr)
        sys.exit(126 if isinstance(error, PermissionError) else 127)


def _hold(host: Host, **terms: Any) -> str:
    answer = _ask(host, {"type": "hold", "id": 1, **terms})
    if not answer["go"]:
        sys.exit(f"gpud: {answer['reason']}")
    return f"{answer['reason'][:1].upper()}{answer['reason'][1:]}."


def _ask(host: Host, message: dict[str, Any] | None) -> dict[str, Any]:
    """Sends the message and gives the guard's answer. With no message, gives a report."""
    here = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    with connect(host, USERS_SOCKET) as guard:
        os.fchdir(here)
        guard.settimeout(TIMEOUT_S)
        if message:
            guard.sendall(json.dumps(message).encode() + b"\n")
        for line in guard.makefile("rb"):
            reply: dict[str, Any] = json.loads(line)
            if reply["type"] == ("answer" if message else "report"):
                return reply
    raise OSError("it hung up")


def _refuse(text: str) -> NoReturn:
    print(text, file=sys.stderr)
    sys.exit(2)
