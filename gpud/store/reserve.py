"""Disk space that gpud sets aside, and gives up a piece at a time once the disk is full."""

import contextlib
import os
import shutil
from pathlib import Path

PIECES = 16
PIECE_BYTES = 256 * 1024
LOW_BYTES = 64 * 1024
AMPLE_BYTES = 2 * PIECES * PIECE_BYTES


class Reserve:
    """The reserve is many files, so that a program still filling the disk gets only one of them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pieces = [folder / str(number) for number in range(PIECES)]

    def fill(self) -> None:
        with contextlib.suppress(OSError):
            missing = [piece for piece in self._pieces if not piece.exists()]
            if missing and self._free_bytes() > AMPLE_BYTES:
                self._folder.mkdir(exist_ok=True)
                for piece in missing:
                    piece.write_bytes(os.urandom(PIECE_BYTES))  # A file system may compress zeros.

    def release(self, keep: int = 0) -> bool:
        """Deletes one piece, and returns False if only `keep` pieces or fewer were left."""
        for piece in self._pieces[keep:][::-1]:
            with contextlib.suppress(OSError):
                piece.unlink()
                return True
        return False

    def leave_room(self) -> None:
        """Frees room for small files, such as the SSH config, but saves half for the database."""
        with contextlib.suppress(OSError):
            if self._free_bytes() < LOW_BYTES:
                self.release(keep=PIECES // 2)

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._folder.parent).free
