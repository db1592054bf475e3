"""The user's own ~/.ssh/config: the hosts that it names, and the one line that gpud adds."""

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from gpud.errors import GpudError
from gpud.home import Home
from gpud.local.ssh_config import long_name

DEEPEST_INCLUDE = 16  # This is OpenSSH's own limit.

_SETTING = re.compile(r"\s*(\w+)[\s=]+(.*)")


class OwnSshConfig:
    def __init__(self, home: Home) -> None:
        self.path = Path.home() / ".ssh" / "config"
        self._generated = home.ssh_config
        # Include takes a glob. Each character that some version of ssh expands becomes "?".
        pattern = re.sub(r"""[][*?%$\\"]""", "?", str(home.ssh_config))
        self.include_line = f'Include "{pattern}"'

    @property
    def is_included(self) -> bool:
        """Whether gpud's Include precedes every setting, as ssh keeps the first value it finds."""
        for keyword, words in _settings(self.path):
            if keyword != "include":
                break
            if f'Include "{words[0]}"' == self.include_line:
                return True
        return False

    def include(self) -> None:
        self._rewrite(f"{self.include_line}\n".encode())

    def exclude(self) -> None:
        self._rewrite(b"")

    def clashes(self, names: Iterable[str]) -> dict[str, str]:
        """Maps each machine name that is also one of the user's own hosts to a warning."""
        hosts = list(self._hosts(self.path, DEEPEST_INCLUDE))
        return {
            name: f'{file} has its own "Host {" ".join(patterns)}", so `ssh {name}` still goes '
            f"there. Reach this machine with `ssh {long_name(name)}`."
            for name in names
            for file, patterns in reversed(hosts)
            if _names(patterns, name)
        }

    def _hosts(self, file: Path, depth: int) -> Iterator[tuple[Path, list[str]]]:
        for keyword, words in _settings(file):
            if keyword == "host":
                yield file, words
            elif keyword == "include" and depth:
                for pattern in words:
                    expanded = os.path.expanduser(os.path.expandvars(pattern))
                    for found in sorted(glob.glob(str(self.path.parent / expanded))):
                        if Path(found).resolve() != self._generated.resolve():
                            yield from self._hosts(Path(found), depth - 1)

    def _rewrite(self, first_line: bytes) -> None:
        from gpud.util.files import write_atomically

        file = self.path.resolve()  # The config is often a link into a folder of dotfiles.
        try:
            before, mode = b"", 0o600
            # Opening for writing refuses a read-only config, which a rename would replace.
            with suppress(FileNotFoundError), file.open("r+b") as opened:
                before, mode = opened.read(), file.stat().st_mode
            ours = self.include_line.encode()
            kept = [line for line in before.splitlines(keepends=True) if line.strip() != ours]
            if (after := first_line + b"".join(kept)) != before:
                write_atomically(file, after)
                file.chmod(mode)
        except OSError as error:
            fix = "Make this its first line" if first_line else "Delete this line from it"
            raise GpudError(
                f"{self.path} cannot be changed ({error.strerror}). {fix}: {self.include_line}"
            ) from None


def _settings(file: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each line's keyword and arguments. What cannot be read is left for ssh to report."""
    try:
        text = file.read_text(errors="replace")
    except OSError:
        return
    for line in text.splitlines():
        with suppress(ValueError):
            if (found := _SETTING.match(line)) and (words := shlex.split(found[2], comments=True)):
                yield found[1].lower(), words


def _names(patterns: list[str], name: str) -> bool:
    """Whether a Host line matches the name. `Host *` does not count, as it only holds defaults."""
    if any(fnmatchcase(name, each[1:]) for each in patterns if each.startswith("!")):
        return False
    return any(fnmatchcase(name, each) for each in patterns if each != "*")
