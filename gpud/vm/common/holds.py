"""Holds keep a machine from stopping, either for a time or while a command runs."""

from __future__ import annotations

from contextlib import suppress

from gpud.vm.common.host import Host, read_json, write_json
from gpud.vm.common.pids import birth
from gpud.vm.common.text import LONGEST_NAME, clip, spell

MOST_COMMANDS = 256


class Holds:
    """The holds are saved in /run, so they survive a restart of the guard but not a reboot."""

    def __init__(self, host: Host) -> None:
        self._path = host.run("holds.json")
        self._until: float
        self._commands: list[tuple[int, str, str]]  # Each is a pid, its start time and its name.
        self._until, self._commands = read_json(self._path) or (0, [])

    def left_s(self, now: float) -> float | None:
        return self._until - now if self._until > now else None

    def reason(self, now: float) -> str | None:
        self._commands = [each for each in self._commands if birth(each[0]) == each[1]]
        if self._commands:
            return f"it is held while {self._commands[0][2]} runs"
        left_s = self.left_s(now)
        return None if left_s is None else f"it is held for another {spell(left_s)}"

    @property
    def pids(self) -> set[int]:
        return {pid for pid, _, _ in self._commands}

    def hold_for(self, seconds: float, now: float) -> None:
        self._until = now + seconds
        self._save()

    def hold_around(self, pid: int, name: str) -> bool:
        born = birth(pid)
        if born is None or len(self._commands) >= MOST_COMMANDS:
            return False
        self._commands.append((pid, born, clip(name, LONGEST_NAME)))
        self._save()
        return True

    def _save(self) -> None:
        with suppress(OSError):
            write_json(self._path, [self._until, self._commands], durable=False)
