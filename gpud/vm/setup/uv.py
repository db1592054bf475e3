"""Brings uv to a machine that lacks it, and points it at the index that the machine's pip uses."""

from __future__ import annotations

import ast
import json
import os
import re
import shutil
from pathlib import Path

from gpud.vm.setup.files import flush_disk, system
from gpud.vm.setup.steps import Steps
from gpud.vm.setup.venvs import python_with_pip

VERSION = "0.13.17"
# These are the digests of that release's wheels on PyPI, for Linux and for a sandbox on macOS.
SHA256 = (
    "e7e1c02b0855c86a7c13c35eaf41392b81d94de407e325d34a3e1ab733edfc32",
    "2bd653b22e9917f5b064c570b0815a027f9d9e7c2547fcf853efcaac6d737250",
    "478d36339b19e62d829293b4fd46d3b8668108e0bc2316a34ab1f00da186750a",
    "666691dc25adb3a4de09b66f4e49eedaed38c1eea954f6814f7e3ac953b576c1",
    "1c83e5d4424d0d3a1f56be06ceeb513c4c7d2344248f574dcf4d10a5deecab36",
    "f53c76dc63e594d8e897d27f1bc529c708dcc7de6f2491be1e70c16d06989bdb",
)
_MENTION = re.compile(r"(?<![\w./-])uvx?(?![\w./-])")
_PIP_SETTING = re.compile(r"(global|install|:env:)\.([\w-]+)=(.+)")
_PIP_SECTIONS = ("global", "install", ":env:")  # A later one overrules an earlier one.
_PIP_INSTALL = (
    *("-m", "pip", "install", "--quiet", "--no-input", "--no-cache-dir", "--no-user", "--no-deps"),
    *("--disable-pip-version-check", "--no-compile", "--only-binary=:all:", "--require-hashes"),
)


def mentions_uv(command: str) -> bool:
    return bool(_MENTION.search(command))


def uv_program(steps: Steps, folder: Path) -> str:
    """Finds the login's uv, or else installs the pinned release in that folder."""
    if own := shutil.which("uv", path=steps.login.path):
        return own
    release = folder / VERSION
    if not release.exists():
        steps.announce(f"installing uv {VERSION}")
        python = python_with_pip(steps, folder / "pip")
        pin, draft = steps.private / "uv.txt", folder / "draft"
        pin.write_text(" ".join([f"uv=={VERSION}", *(f"--hash=sha256:{x}" for x in SHA256)]))
        shutil.rmtree(draft, ignore_errors=True)  # An interrupted attempt may have left it.
        pip = ("/usr/bin/env", "PIP_REQUIRE_VIRTUALENV=0", python, *_PIP_INSTALL)
        steps.as_user("pip, which fetches uv,", *pip, "-r", pin, "--target", draft).checked()
        flush_disk()
        draft.rename(release)
    return str(release / "bin/uv")


def _pip_settings(steps: Steps, folder: Path) -> dict[str, str]:
    """Asks pip for its settings from files and variables."""
    python = python_with_pip(steps, folder / "pip")
    lines = steps.ask(python, "-m", "pip", "config", "list").splitlines()
    found = [match.groups() for match in map(_PIP_SETTING.fullmatch, lines) if match]
    found.sort(key=lambda each: _PIP_SECTIONS.index(each[0]))
    settings = ((name, ast.literal_eval(value).strip()) for _, name, value in found)
    return {name: value for name, value in settings if value}  # pip passes over an empty one.


def uv_variables(steps: Steps, folder: Path) -> dict[str, str]:
    """Hands pip's indexes to uv as system settings, which the user's and project's override.

    Without them, uv would take a private package's namesake from PyPI. `folder` is uv's own.
    """
    pip = _pip_settings(steps, folder)
    variables = {"SSL_CERT_FILE": pip["cert"]} if os.path.isfile(pip.get("cert", "")) else {}
    if (settings := _as_uv_toml(pip)) and not system("/etc/uv/uv.toml").exists():
        (steps.private / "uv").mkdir(exist_ok=True)
        # This is in memory, as a URL may hold a password.
        (steps.private / "uv/uv.toml").write_text(settings, "utf-8")
        variables["XDG_CONFIG_DIRS"] = f"/etc/xdg:{steps.private}"
    return variables


def _as_uv_toml(pip: dict[str, str]) -> str:
    lines = ["no-index = true"] * (pip.get("no-index", "").lower() in ("1", "true", "yes", "on"))
    # pip passes over a folder of wheels that is missing, where uv fails.
    links = [x for x in pip.get("find-links", "").split() if "://" in x or os.path.exists(x)]
    links = [x if "://" in x else os.path.abspath(x) for x in links]
    lists = {"find-links": links, "allow-insecure-host": pip.get("trusted-host", "").split()}
    lines += [f"{name} = {json.dumps(each)}" for name, each in lists.items() if each]
    for name, is_default in (("extra-index-url", "false"), ("index-url", "true")):
        for url in pip.get(name, "").split():
            lines.append(f"[[index]]\nurl = {json.dumps(url)}\ndefault = {is_default}")
    return "".join(f"{line}\n" for line in lines)
