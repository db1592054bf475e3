"""Edits the text of config.toml, keeping the user's comments and order."""

import json
import re
from pathlib import Path

import tomlkit


def example_settings() -> str:
    """Returns the commented config.toml, which is in the package in a wheel, or else beside it."""
    package = Path(__file__).parents[1]
    places = (package / "config.toml", package.parent / "config.toml")
    return next(path for path in places if path.exists()).read_text(encoding="utf-8")


def with_owner(text: str, owner: str) -> str:
    if "owner" in (document := tomlkit.parse(text)):
        document["owner"] = owner
        return document.as_string()
    # tomlkit cannot uncomment a line, so the example's is replaced as text, above the first table.
    line = f"owner = {json.dumps(owner)}"
    example = re.match(r"((?:(?!\s*\[).*\n)*?)# owner *=.*", text)
    return f"{example[1]}{line}{text[example.end() :]}" if example else f"{line}\n{text}"


def with_cloud(text: str, cloud: str) -> str:
    header = f"[clouds.{cloud}]"
    # The header is uncommented in place, so that the commented settings below it belong to it.
    commented = rf"(?m)^# {re.escape(header)}$(?=(\n#.*|\n)*(\n\[|\Z))"
    text, count = re.subn(commented, header, text, count=1)
    return text if count else f"{text.rstrip()}\n\n{header}\n"


def with_setting(text: str, table: str, key: str, value: str | float) -> str:
    document = tomlkit.parse(text)
    document.setdefault(table, tomlkit.table())[key] = value
    return document.as_string()
