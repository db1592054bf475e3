"""Keeps a job's logs, code and secrets in a folder on this computer."""

import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from gpud.util.files import write_atomically

LONGEST_LOG_BYTES = 200 * 1024 * 1024


class Secrets(Struct, frozen=True):
    env: dict[str, str]
    group: str


class JobFolder:
    def __init__(self, jobs: Path, key: str) -> None:
        self.path = jobs / key
        self._passing = self.path / "passing"
        self.code = self._passing / "code"
        self.ledgers = self._passing / "ledgers"
        self._secrets = self._passing / "secrets.json"

    def create(self, secrets: Secrets) -> None:
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        self.code.mkdir(parents=True)
        write_atomically(self._secrets, msgspec.json.encode(secrets))

    @property
    def is_cleared(self) -> bool:
        return not self._secrets.exists()

    def secrets(self) -> Secrets:
        return msgspec.json.decode(self._secrets.read_bytes(), type=Secrets)

    def clear(self) -> None:
        """Deletes everything but the job's logs."""
        shutil.rmtree(self._passing, ignore_errors=True)

    def log_size(self, rank: int) -> int:
        path = self._log(rank)
        return path.stat().st_size if path.exists() else 0

    def extend_log(self, rank: int, page: bytes, whole_size: int) -> None:
        size = self.log_size(rank)
        if size >= LONGEST_LOG_BYTES or (size <= whole_size and not page):
            return
        with self._log(rank).open("ab") as log:
            if whole_size < size:  # The VM went down before those lines reached its disk.
                log.truncate(whole_size)
            elif size + log.write(page) >= LONGEST_LOG_BYTES:
                log.write(b"\ngpud: the log is too long, and the rest is only on the machine.\n")

    def read_log(self, rank: int, offset: int, most: int) -> bytes:
        if offset >= self.log_size(rank):
            return b""
        with self._log(rank).open("rb") as log:
            log.seek(offset)
            return log.read(most)

    def _log(self, rank: int) -> Path:
        return self.path / f"node-{rank}.log"


def clear_all_but(jobs: Path, keys: set[str]) -> None:
    """Clears the code and secrets that a crash left for an unrecorded or a settled job."""
    for passing in jobs.glob("*/passing"):
        if passing.parent.name not in keys:
            JobFolder(jobs, passing.parent.name).clear()
