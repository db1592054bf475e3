"""What a job's folder says about its environment."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import Iterator, NamedTuple

CONDA, UV, REQUIREMENTS, PYPROJECT = "conda", "uv", "requirements", "pyproject"

# These match TOML's tables, dotted keys and inline tables.
UV_SETTINGS = r"""^\s*(\[+\s*)?tool\s*\.\s*["']?uv\b|^\s*uv\s*(\.|=\s*\{\s*(sources|index))"""
UV_SOURCES = r"uv\s*\.\s*(sources|index)\b|^\s*\[tool\.uv\][^[]*^\s*(sources|index)\b"
OTHER_SOURCES = r"^\s*\[\[\s*tool\.(poetry|pdm)\.source\s*\]\]"

# This begins a program for the job's own Python, as gpud's may have no TOML parser.
READ_PROJECT = """\
import sys
sys.path = [each for each in sys.path if each]
try:
    import tomllib as toml
except ImportError:
    from pip._vendor import tomli as toml
with open("pyproject.toml", encoding="utf-8-sig") as file:
    project = toml.loads(file.read()).get("project", {})
"""

_READ_BY_UV = (
    *("pyproject.toml", "uv.toml", ".python-version"),
    *("[!.]*/pyproject.toml", "[!.]*/*/pyproject.toml"),
)
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_LISTS = (".txt", ".in")
_ARCHIVES = (".whl", ".zip", ".tar.gz")
_COMMENT = re.compile(r"(^|\s)#.*")
# A path, perhaps quoted or after one of pip's options, and without the extras that may follow it.
_MENTION = re.compile(
    r"""(?<![\w-])(?P<option>-[rcef]|--[a-z-]+=?)?[ \t]*(?:file:(?://)?)?"""
    r"""(?P<path>"[^"\n]+"|'[^'\n]+'|[^\s"'\[\],;={}-][^\s"'\[\],;={}]*)"""
)
_NESTS = ("-r", "-c", "--requirement", "--constraint")


class Declaration(NamedTuple):
    kind: str
    file: str

    def files(self) -> list[Path]:
        """Lists this file and those that it names, but not the project's own code."""
        lists = [Path(self.file)]
        if self.kind == UV:  # The members of a workspace may be named by a pattern.
            lists += [each for pattern in _READ_BY_UV for each in sorted(Path().glob(pattern))]
        files = dict.fromkeys(lists)
        for each in lists:
            for path, is_list in _mentioned_in(each):
                if path not in files:
                    files[path] = None
                    lists += [path] if is_list else []
        return list(files)

    def digest(self, *circumstances: object) -> str:
        digest = hashlib.sha256(repr((self.kind, circumstances)).encode())
        for path in self.files():
            digest.update(repr((str(path), path.stat().st_size)).encode())
            with open(path, "rb") as file:
                while chunk := file.read(1 << 20):
                    digest.update(chunk)
        return digest.hexdigest()[:16]

    def file_with(self, pattern: str) -> Path | None:
        """The first pyproject.toml that is installed and has such a line."""
        projects = (each for each in self.files() if each.name == "pyproject.toml")
        return next((x for x in projects if re.search(pattern, _text_of(x), re.MULTILINE)), None)


def find_declaration() -> Declaration | None:
    """Finds the file in the working folder that declares the job's environment."""
    for name in ("environment.yml", "environment.yaml"):
        if os.path.isfile(name):
            return Declaration(CONDA, name)
    if os.path.isfile("uv.lock") and os.path.isfile("pyproject.toml"):
        return Declaration(UV, "uv.lock")
    if has_requirements():
        declared = Declaration(REQUIREMENTS, "requirements.txt")
    elif _has_table("project", "tool.poetry") or (_has_table("build-system") and _has_setup()):
        declared = Declaration(PYPROJECT, "pyproject.toml")
    else:
        return None
    if os.path.isfile("uv.toml") or _has_line(UV_SETTINGS) or declared.file_with(UV_SETTINGS):
        return declared._replace(kind=UV)
    return declared


def has_requirements() -> bool:
    return bool(_text_of(Path("requirements.txt")).strip())


def is_a_project() -> bool:
    return _has_table("project")


def requires_python() -> bool:
    return _has_line("requires-python")


def is_a_package() -> bool:
    """Whether the project can be built, as many a pyproject.toml only lists dependencies."""
    return _has_table("build-system", "tool.poetry", "tool.setuptools") or _has_setup()


def _has_setup() -> bool:
    return os.path.isfile("setup.py") or "[options]" in _text_of(Path("setup.cfg"))


def _has_table(*names: str) -> bool:
    return _has_line(rf"^\s*\[\s*({'|'.join(map(re.escape, names))})\s*[].]")


def _has_line(pattern: str) -> bool:
    return bool(re.search(pattern, _text_of(Path("pyproject.toml")), re.MULTILINE))


def _text_of(path: Path) -> str:
    """Reads a file without its comments, even in the UTF-16 of PowerShell's `pip freeze >`."""
    data = path.read_bytes() if os.path.isfile(path) else b""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return _COMMENT.sub("", data.decode(encoding, "replace"))


def _mentioned_in(file: Path) -> Iterator[tuple[Path, bool]]:
    """Local files that bear on what is installed, and whether each may name more."""
    for mention in _MENTION.finditer(_text_of(file)):
        name, option = mention["path"].strip("\"'"), (mention["option"] or "").rstrip("=")
        for path in dict.fromkeys(Path(os.path.normpath(x)) for x in (file.parent / name, name)):
            if os.path.isfile(path):
                is_list = option in _NESTS or name.endswith(_LISTS)
                if is_list or name.endswith(_ARCHIVES):
                    yield path, is_list
            elif os.path.isdir(path):
                yield from ((path / x, True) for x in _BUILD_FILES if os.path.isfile(path / x))
                if option in ("-f", "--find-links"):
                    yield from ((x, False) for x in sorted(path.iterdir()) if x.is_file())
    if file.name == "pyproject.toml":
        beside = (file.with_name(name) for name in _BUILD_FILES)
        yield from ((path, True) for path in beside if path.is_file())
