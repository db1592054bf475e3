"""The command that sets a machine up, and what it prints."""

import base64
import hashlib
import re
import shlex
import zlib
from functools import cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gpud.errors import UsageError
from gpud.settings.recipe import Recipe
from gpud.vm.packing import pack
from gpud.vm.setup.log import PAGE_LINES, printable
from gpud.vm.setup.request import STATE_MARK, Limits, Request

LARGEST_RECIPE_BYTES = 32_000  # The recipe must fit in one command line.
LIMITS = Limits()

_VERSIONS = r"(?:[=<>!~]=?=?\s*[\w.*+!-]+)"
_URL = r"[a-z][a-z+]*://\S+"
_NAMES = {
    # apt takes a name that ends in "-" as one to remove.
    "apt": r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](?::[a-z0-9]+)?(?:=[\w.+:~*-]*[\w*]|/[a-z-]*[a-z])?",
    "pip": rf"{_URL}|[A-Za-z0-9][\w.-]*(?: ?\[[\w., -]+\])?"
    rf"(?: *@ *{_URL}| *{_VERSIONS}(?: *, *{_VERSIONS})*)?(?: *; *[\w .<>=!~'\"()-]+)?",
    "conda": r"(?:\w[\w./-]*::)?\w[\w.-]*(?: *[=<>!~][\w.*+,|=<>!~ -]*[\w*]| +\d[\w.*]*)?",
}
_EXAMPLES = {"apt": "ffmpeg", "pip": "torch>=2.6", "conda": "python=3.12"}

# The program is kept in /run, where a full disk is no obstacle and no image picks it up.
_BOOTSTRAP = """\
import base64, os, sys, zlib
version, program, request = sys.stdin.read().split()
os.umask(0o22)
folder = os.environ.get("GPUD_ROOT", "") + "/run/gpud-setup"
archive = f"{folder}/{version}.zip"
if not os.path.exists(archive):
    os.makedirs(folder, exist_ok=True)
    with open(f"{archive}.{os.getpid()}", "wb") as file:
        file.write(zlib.decompress(base64.b64decode(program)))
    os.replace(file.name, archive)
sys.path.insert(0, archive)
from gpud.vm.setup.poll import main
main(base64.b64decode(request), *sys.argv[1:])
"""


class SetupState(Struct, frozen=True, kw_only=True):
    state: Literal["running", "done", "failed"]
    # This says what the set-up is doing, or what failed and why.
    phase: Annotated[str, Meta(max_length=1000)]
    # The whole lines after the offset that was asked for.
    log: Annotated[list[str], Meta(max_length=PAGE_LINES)]
    offset: Annotated[int, Meta(ge=0, le=2**53)]  # The next call asks for the log from here.


def setup_command(
    recipe: Recipe | None, install_driver: bool, run_id: str, offset: int, limits: Limits = LIMITS
) -> str:
    """POSIX sh, to be run as the login user again and again until it reports done or failed.

    A failure stands for the rest of that `run_id`. Its stage is tried again under the next.
    """
    tidy = _tidy(recipe or Recipe())
    check_recipe(tidy)
    request = Request(
        # A different recipe or driver choice starts a new run.
        run_id=f"{run_id} {install_driver} {digest(tidy)}",
        offset=offset,
        install_driver=install_driver,
        digest=digest(tidy),
        apt=list(tidy.apt),
        pip=list(tidy.pip),
        conda=list(tidy.conda),
        script=tidy.script,
        check=tidy.check,
        limits=limits,
    )
    packed_request = base64.b64encode(msgspec.json.encode(request._asdict())).decode()
    # The program and the request go through a pipe, as sudo logs its arguments at every call.
    return (
        'as_root=; [ -n "${GPUD_ROOT-}" ] || [ "$(id -u)" = 0 ] || as_root=sudo; '
        f"echo {shlex.join([*_program(), packed_request])} | "
        '$as_root ${as_root:+-n} "${GPUD_ROOT-}/usr/bin/python3" -I -S '
        f'-c {shlex.quote(_BOOTSTRAP)} "$(id -u)" "$HOME" "${{login_path:-$PATH}}"'
    )


def read_state(output: str) -> SetupState:
    """Raises `ValueError` unless the output holds a state. Its text is safe to show."""
    lines = [line for line in output.split("\n") if line.startswith(STATE_MARK)]
    if not lines:
        raise ValueError(f"the set-up gave no state, but: {printable(output[-200:]) or 'nothing'}")
    try:
        state = msgspec.json.decode(lines[-1].removeprefix(STATE_MARK), type=SetupState)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"the set-up's state is unreadable: {printable(str(error))}") from None
    return msgspec.structs.replace(
        state,
        phase="".join(filter(str.isprintable, state.phase)),
        log=[printable(line) for line in state.log],
    )


def digest(recipe: Recipe) -> str:
    """Identifies a recipe, ignoring its line ends and the space around its entries."""
    return hashlib.sha256(msgspec.json.encode(_tidy(recipe))).hexdigest()[:16]


def check_recipe(recipe: Recipe) -> None:
    recipe = _tidy(recipe)
    if len(msgspec.json.encode(recipe)) > LARGEST_RECIPE_BYTES:
        raise UsageError(
            f"The recipe is longer than {LARGEST_RECIPE_BYTES // 1000} KB. "
            "Have its script fetch the rest."
        )
    for manager, pattern in _NAMES.items():
        for name in getattr(recipe, manager):
            if len(name) > 500 or not re.fullmatch(pattern, name, re.ASCII):
                raise UsageError(
                    f'"{printable(name)[:80]}" in the recipe\'s {manager} list is not a package. '
                    f'Give one in each entry, like "{_EXAMPLES[manager]}", and put a command '
                    "with options or files in the script."
                )
    for field in ("script", "check"):
        if "\0" in getattr(recipe, field):
            raise UsageError(f"The recipe's {field} holds a NUL character. Remove it.")


def _tidy(recipe: Recipe) -> Recipe:
    return Recipe(
        base=recipe.base.strip(),
        apt=tuple(name.strip() for name in recipe.apt),
        pip=tuple(name.strip() for name in recipe.pip),
        conda=tuple(name.strip() for name in recipe.conda),
        script=recipe.script.replace("\r\n", "\n").strip(),
        check=recipe.check.replace("\r\n", "\n").strip(),
    )


@cache
def _program() -> tuple[str, str]:
    """The version of the set-up's program, and its archive as text."""
    archive = pack("gpud.vm.setup.poll")
    version = hashlib.sha256(archive).hexdigest()[:16]
    return version, base64.b64encode(zlib.compress(archive, 9)).decode()
