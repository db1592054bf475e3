"""A project's gpud.toml. Anyone may have written it, so it is trusted only inside the project."""

import os
import tomllib
import unicodedata
from collections.abc import Mapping
from itertools import permutations
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from gpud.api import UpOptions
from gpud.errors import UsageError, prefixed, suggestion
from gpud.policy.keys import HOOKS, POLICY_KEYS
from gpud.policy.transfers import ARROW, TRANSFERS, Direction, absolute_transfer, split_transfer
from gpud.util.flags import fields_of

FILE_NAME = "gpud.toml"
LARGEST_FILE_BYTES = 64_000
LONGEST_LIST = 50

# The options of `gpud up` that the file may set. Its other keys are `name` and the policy's.
FIELDS = {each.name: each for each in fields_of(UpOptions) if each.flag.preset != "never"}
_LISTS = (*(name for name in FIELDS if FIELDS[name].repeats), "push", "pull", "ignore", "stop_at")


class Preset(NamedTuple):
    path: Path
    # Each is as a flag would give it. Transfers have both ends, and absolute local paths.
    values: dict[str, list[str]]

    def refusal(self, why: str) -> UsageError:
        return UsageError(f"{self.path}: {why}")


def find_preset(folder: Path) -> Preset | None:
    """Reads the nearest gpud.toml, looking no higher than the checkout or the home folder."""
    for each in (folder, *folder.parents):
        path = each / FILE_NAME
        # In a shared folder such as /tmp, a file above the project may be a stranger's.
        if path.is_file() and (each == folder or path.stat().st_uid == os.getuid()):
            with prefixed(f"{path}: "):
                return Preset(path, _read(path))
        if (each / ".git").exists() or each == Path.home():
            break
    return None


def check_for_sandbox(preset: Preset, values: Mapping[str, list[str]]) -> None:
    """Refuses hooks and outside paths, as a sandbox machine runs on this computer."""
    why = "while the sandbox is set up, as its machines are this computer"
    for hook in HOOKS:
        if hook in values:
            raise preset.refusal(f"{hook} cannot be set here {why}.")
    for direction in TRANSFERS:
        for transfer in values.get(direction, ()):
            there = split_transfer(transfer)[direction == "push"]
            parts = PurePosixPath(there).parts
            if not parts or parts[0].startswith(("/", "~", ".")) or ".." in parts:
                raise preset.refusal(f'"{there}" must be a plain path in the home folder {why}.')


def _read(path: Path) -> dict[str, list[str]]:
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise UsageError("it is over 64 KB, which is too large for a preset.")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"not valid TOML: {error}. Use straight quotes and plain spaces."
        ) from None
    except OSError as error:
        raise UsageError(f"it cannot be read: {error.strerror}.") from None
    named = [(key.replace("-", "_"), value) for key, value in table.items()]
    if twice := [key for key in table if "-" in key and key.replace("-", "_") in table]:
        raise UsageError(f'"{twice[0][:40]}" is set twice, also with underscores. Keep one.')
    values = {key: texts for key, value in named if (texts := _texts(key, value))}
    project = path.parent.resolve()
    for direction in TRANSFERS:
        if direction in values:
            values[direction] = [_confined(each, direction, project) for each in values[direction]]
    _check_overlap(values.get("push", []), values.get("pull", []))
    return values


def _texts(key: str, value: Any) -> list[str]:
    known = ["name", *FIELDS, *POLICY_KEYS]
    if isinstance(value, dict):
        raise UsageError(f"it takes no tables. Remove the line [{key[:40]}], and keep its keys.")
    if key not in known:
        hint = suggestion(key, known) or " It takes the flags of `gpud up` and `gpud set`."
        raise UsageError(f'unknown setting "{key[:40]}".{hint}')
    if key == "start_at":
        raise UsageError("start_at spends money with no one there. Give it to `gpud set`.")
    items = value if isinstance(value, list) and key in _LISTS else [value]
    if not all(isinstance(item, str | int | float) for item in items):
        raise UsageError(f"{key} must be {'a list of texts' if key in _LISTS else 'one value'}.")
    if len(items) > LONGEST_LIST:
        raise UsageError(f"{key} can list {LONGEST_LIST} at most.")
    return [str(item).strip() for item in items]


def _confined(text: str, direction: Direction, project: Path) -> str:
    """Resolves a transfer's local end, links included, and refuses one that leaves the project."""
    said = f'{direction} "{text[:80]}"'
    if "//" in text:
        raise UsageError(f"{said} would use your login on a bucket. Give it to --{direction}.")
    if ";" in text or "\0" in text or text.count(ARROW) > 1:
        raise UsageError(f'{said} is not one transfer. Write a list, like ["a -> b", "c -> d"].')
    ends = list(split_transfer(absolute_transfer(text, direction, str(project))))
    ours = direction == "pull"
    ends[ours] = os.path.realpath(ends[ours])
    here = Path(ends[ours])
    # A single file that is pulled into a folder keeps its name there.
    below = [Path(os.path.realpath(here / PurePosixPath(ends[0]).name))] if ours else []
    for path in (here, *below):
        if not path.is_relative_to(project):
            raise UsageError(f"{said} leads out of the project, to {path}. Use --{direction}.")
        inside = path.relative_to(project).parts
        if direction == "pull" and (not inside or any(part.startswith(".") for part in inside)):
            raise UsageError(
                f"{said} could replace files that this computer runs, as in .git. "
                "Pull into a folder of the project, with no hidden name at either end."
            )
    transfer = f" {ARROW} ".join(ends)
    if ";" in transfer or list(split_transfer(transfer)) != ends:
        raise UsageError(f"{said} leads to {here}, whose name cannot be part of a transfer.")
    return transfer


def _check_overlap(pushes: list[str], pulls: list[str]) -> None:
    """Refuses a transfer inside a pull's folder, where a pulled link could lead it anywhere."""
    sources = [(Path(split_transfer(each)[0]), False) for each in pushes]
    destinations = [(Path(split_transfer(each)[1]), True) for each in pulls]
    for (outer, is_pulled), (inner, is_pulled_too) in permutations(sources + destinations, 2):
        # The paths are folded, as the file system may ignore case and how an accent is encoded.
        reach = _folded(inner) + "/" * is_pulled_too
        if is_pulled and reach.startswith(f"{_folded(outer)}/"):
            raise UsageError(f"{inner} lies inside {outer}, which a pull writes. Keep them apart.")


def _folded(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()
