"""Turns a job's options as people type them into its record, or says what is wrong with them."""

import itertools
import os
import re
import secrets
from pathlib import PurePath
from typing import cast, get_args

import msgspec

from gpud.api import JobOptions, MachineOptions
from gpud.errors import UsageError
from gpud.jobs.model import Deadline, Job, JobSpec, Transfer
from gpud.machines.up_request import parse_wait_for_room
from gpud.policy.transfers import absolute_place, split_transfer
from gpud.remote.job_messages import Launcher
from gpud.util.durations import format_duration, parse_duration
from gpud.util.flags import flag_for

MOST_NODES = 64
MOST_PER_NODE = 256
MOST_RETRIES = 100
MOST_DATA = 20
MOST_OUTPUTS = 20
LONGEST_ORDER_BYTES = 32_000  # The command and its variables reach the guard in one message.

_FOR_OWN_MACHINES = (
    *(key for key in MachineOptions.__annotations__ if key != "filters"),
    *("nodes", "deadline", "keep"),
)


def job_from(options: JobOptions, now: float) -> Job:
    """Checks a job's options and builds its record, which has no id or machine yet."""
    command, folder = options.get("command", []), options.get("folder", "")
    if not (command and command[0].strip()):
        raise UsageError("Give a command, as in: gpud run --gpu L4 -- python train.py")
    if not (os.path.isabs(folder) and os.path.isdir(folder)):
        raise UsageError(f'"{folder[:200]}" must be the absolute path of a folder.')
    _check_words(command, options.get("env", {}))
    _check_where(options)
    docker = options.get("docker")
    if docker is not None and not re.fullmatch(r"\w[\w.:/@-]{0,300}", docker, re.ASCII):
        raise UsageError(f'"{docker[:60]}" is not an image. Write it like pytorch/pytorch:latest.')
    launcher = options.get("launcher", "torchrun").lower()
    if launcher not in get_args(Launcher):
        raise UsageError(f'--launcher is torchrun, mpirun or none, not "{launcher[:40]}".')
    if options.get("rm") and options.get("keep"):
        raise UsageError("Give --rm or --keep, not both.")
    outputs = _outputs(options.get("output", []), folder)
    return Job(
        id=0,
        key=secrets.token_hex(4),
        created_at=now,
        deadline=_deadline(options, now),
        spec=JobSpec(
            command=tuple(command),
            docker=docker,
            data=_data(options.get("data", []), folder, outputs),
            outputs=outputs,
            retries=_count(options, "retries", 0, MOST_RETRIES) or 0,
            removes=options.get("rm", False),
            keeps=options.get("keep", False),
            wait_s=parse_wait_for_room(options.get("wait")) or 0,
            node_count=_count(options, "nodes", 1, MOST_NODES) or 1,
            launcher=cast(Launcher, launcher),
            per_node=_count(options, "per_node", 1, MOST_PER_NODE),
        ),
    )


def _check_words(command: list[str], env: dict[str, str]) -> None:
    """Checks the command and variables. No error shows a variable, which may be a secret."""
    words = [*command, *env, *env.values()]
    if len(msgspec.json.encode(words)) > LONGEST_ORDER_BYTES:
        raise UsageError(
            f"The command and its variables are over {LONGEST_ORDER_BYTES // 1000} KB. "
            "Put them in a file in the folder."
        )
    if any("\0" in word for word in words):
        raise UsageError("The command or a variable holds a NUL character. Remove it.")
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in env):
        raise UsageError("A variable's name can hold only letters, digits and underscores.")


def _check_where(options: JobOptions) -> None:
    if "on" in options and "pool" in options:
        raise UsageError("Give --on or --pool, not both.")
    where = next((key for key in ("on", "pool") if key in options), None)
    for key in _FOR_OWN_MACHINES if where else ():
        if key in options and (key, options.get(key)) != ("nodes", 1):
            flag = flag_for(JobOptions, key)
            raise UsageError(f"{flag} is for a job's own machines. Leave out it or --{where}.")
    if where == "pool" and options.get("filters"):
        raise UsageError("A pool has its own filters. Leave them out, or create another pool.")
    for key in ("launcher", "per_node"):
        if key in options and options.get("nodes", 1) < 2:
            raise UsageError(
                f"{flag_for(JobOptions, key)} needs --nodes 2 or more. On one node, put torchrun "
                "or mpirun in the command."
            )


def _count(options: JobOptions, key: str, least: int, most: int) -> int | None:
    count = cast("int | None", options.get(key))
    if count is not None and not least <= count <= most:
        raise UsageError(f"{flag_for(JobOptions, key)} must be from {least} to {most}.")
    return count


def _deadline(options: JobOptions, now: float) -> Deadline | None:
    if ("deadline" in options) != ("takes" in options):
        raise UsageError("--deadline and --takes go together, as in: --deadline 12h --takes 8h")
    if "deadline" not in options:
        return None
    within_s, takes_s = parse_duration(options["deadline"]), parse_duration(options["takes"])
    if not 0 < takes_s <= within_s:
        raise UsageError(
            f"A job that takes {format_duration(takes_s)} cannot be planned to end within "
            f"{format_duration(within_s)}. --takes must be above 0, and at most --deadline."
        )
    if options.get("filters", {}).get("market", "any").lower() == "spot":
        raise UsageError("A deadline may need on-demand. Leave out --market spot, or --deadline.")
    return Deadline(at=now + within_s, takes_s=takes_s)


def _outputs(texts: str | list[str], folder: str) -> tuple[Transfer, ...]:
    given = [texts] if isinstance(texts, str) else texts
    if len(given) > MOST_OUTPUTS:
        raise UsageError(f"--output can be given {MOST_OUTPUTS} times at most.")
    outputs = tuple(dict.fromkeys(_output(text, folder) for text in given))
    for one, other in itertools.combinations(outputs, 2):
        if one.here.rstrip("/") == other.here.rstrip("/"):
            raise UsageError(
                f"Two outputs would be copied to {one.here[:200]}, where one could replace the "
                "other's files. Give each a destination of its own: --output 'DIR -> DEST'"
            )
    return outputs


def _output(text: str, folder: str) -> Transfer:
    there, here = split_transfer(text)
    if not there:
        raise UsageError("--output names no folder. Write it like: --output results")
    place = _place(here or there, folder)
    if not here and os.path.normpath(there).startswith(".."):
        raise UsageError(
            f"On the machine, {there[:60]} is outside the job's folder. Have the job write to "
            f"a folder inside it, and give that as in: --output 'results -> {there[:60]}'"
        )
    if not here:
        there = _name_for(place, folder) or "output"
    if "://" not in place:
        if PurePath(os.path.realpath(folder)).is_relative_to(os.path.realpath(place)):
            raise UsageError(
                "--output would be copied over the job's own folder. "
                "Give a folder inside it, or write --output '. -> results'."
            )
        _check_writable(place)
    return Transfer(place, _inside(there, "--output"))


def _check_writable(folder: str) -> None:
    existing = folder
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
        raise UsageError(f"--output needs a folder, and {existing} is none that can be written to.")


def _data(texts: list[str], folder: str, outputs: tuple[Transfer, ...]) -> tuple[Transfer, ...]:
    if len(texts) > MOST_DATA:
        raise UsageError(f"--data can be given {MOST_DATA} times at most.")
    data: list[Transfer] = []
    for text in texts:
        here, there = split_transfer(text)
        if not here:
            raise UsageError("--data names no source. Write it like: --data s3://bucket/imagenet")
        place = _place(here, folder)
        if "://" not in place and not os.path.exists(place):
            raise UsageError(f"--data names {place}, which does not exist.")
        if not there:
            there = _name_for(place, folder) or place.rstrip("/").rpartition("/")[2]
        there = _inside(there, "--data")
        others = [each.there for each in (*data, *outputs) if each.there != "."]
        if there == "." or any(os.path.commonpath([there, x]) in (there, x) for x in others):
            raise UsageError(
                f'"{there[:60]}" is taken in the working folder. '
                f"Give it another name: --data '{here[:60]} -> NAME'"
            )
        data.append(Transfer(place, there))
    return tuple(data)


def _place(text: str, folder: str) -> str:
    """Checks a bucket's URL before a machine is paid for, and makes a local path absolute."""
    if re.match(r"\w+:/", text) and not re.match(r"(s3|gs|az|https?)://[^/]", text):
        raise UsageError(
            f'"{text.partition("?")[0][:60]}" is not a bucket, such as s3://NAME/PATH.'
        )
    if re.match(r"[\w-]+:(?!/)", text):
        raise UsageError(f'A job takes folders and buckets. For a folder, write "./{text[:60]}".')
    return absolute_place(text, folder)


def _name_for(place: str, folder: str) -> str | None:
    """Picks a local path's name on the machine: its path in the job's folder, or its last part."""
    if "://" in place:
        return None
    relative = os.path.relpath(place, folder)
    return os.path.basename(place) if relative.split(os.sep)[0] == ".." else relative


def _inside(path: str, flag: str) -> str:
    normal = os.path.normpath(path)
    if normal.startswith(("/", "~")) or normal.split("/")[0] == ".." or "\0" in normal:
        raise UsageError(f'For {flag}, "{path[:60]}" must be a path inside the working folder.')
    return normal
