"""Files that only their owner can read, and that appear whole or not at all."""

import os
import tempfile
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def write_if_changed(path: Path, content: bytes) -> None:
    """Skips the write if the content is the same, so that it succeeds on a full disk."""
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)
