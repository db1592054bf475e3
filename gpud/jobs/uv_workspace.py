"""Refuses a uv workspace's member whose package sources are set outside the job's folder."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpud.errors import UsageError


def refuse_lone_member(folder: Path) -> None:
    """Without those sources, uv or pip would install same-named packages from the usual index."""
    # A file of another shape is left for the installer to complain of.
    with suppress(OSError, ValueError, TypeError, AttributeError, NotImplementedError):
        member = _read(folder)
        top = next((each for each in folder.parents if (each / "pyproject.toml").is_file()), None)
        if top is None or "project" not in member:
            return
        settings = _read(top).get("tool", {}).get("uv", {})
        workspace = settings.get("workspace", {})
        members, excluded = (
            {path.resolve() for pattern in workspace.get(key, []) for path in top.glob(pattern)}
            for key in ("members", "exclude")
        )
        needs = {_name(each) for each in member["project"].get("dependencies", [])}
        has_index = any(not each.get("explicit") for each in settings.get("index", []))
        is_affected = needs and (has_index or needs & set(map(_name, settings.get("sources", {}))))
        if folder in members - excluded and is_affected:
            raise UsageError(
                f"{top / 'pyproject.toml'} says where this project's packages come from, and is "
                f"outside the job's folder. Run the job from {top}."
            )


def _read(folder: Path) -> dict[str, Any]:
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8-sig"))


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()
