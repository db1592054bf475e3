"""The sandbox's files. Callers and VMs, in any thread or process, share nothing else.

A record is replaced whole, and writing it is what makes a change happen: whatever a killed caller
had prepared before that is either ignored or taken up by the next attempt.
"""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, TypeVar

import msgspec
from msgspec import Struct

from gpud.clouds.interface import ResourceKind, StopCause
from gpud.clouds.tags import Tags
from gpud.util.files import write_atomically
from pricing.offers import Offer


class Record(Struct, kw_only=True):
    kind: ClassVar[ResourceKind]
    id: str
    region: str
    tags: Tags | None  # None on what a person made in the console
    memo: str = ""

    @classmethod
    def id_for(cls, token: str) -> str:
        return f"{cls.kind}-{hashlib.sha256(token.encode()).hexdigest()[:12]}"

    @classmethod
    def id_beside(cls, record_id: str) -> str:
        """Returns an instance's id from its disk's, or the reverse."""
        return f"{cls.kind}-{record_id.rpartition('-')[2]}"


class DiskRecord(Record, kw_only=True):
    kind = "disk"
    size_gb: int


class ImageRecord(Record, kw_only=True):
    kind = "image"
    size_gb: int
    arch: str


class Boot(Struct, kw_only=True):
    """One run of a VM's process."""

    id: str
    pid: int
    ready: bool = False
    stop_asked_at: float | None = None

    @property
    def tmp(self) -> Path:
        """The boot's /tmp is kept off the VM's disk, whose path may be too long for a socket."""
        return Path(f"/tmp/gpud-vm-{self.id}")


class VmRecord(Record, kw_only=True):
    kind = "instance"
    offer: Offer
    public_key: str
    disk_id: str
    disk_gb: int
    boot: Boot | None = None
    port: int = 0  # of the latest boot
    cause: StopCause | None = None
    stopped_at: float | None = None
    gone: bool = False  # the record stays, so that its token never launches another
    name: str = ""  # given in the console
    is_ephemeral: bool = False  # If true, a power-off deletes the VM and its disk.
    group: str | None = None
    # the peers' addresses; only recorded, as loopback is open to all
    admitted: tuple[str, ...] = ()
    let_in_until: dict[str, float] = {}  # when each key from `authorize_key` expires

    @property
    def machine(self) -> str:
        return self.tags.machine_name if self.tags else self.name or self.id


AnyRecord = VmRecord | DiskRecord | ImageRecord
R = TypeVar("R", bound=Record)


class State:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()  # a VM's processes are known by the path of its root

    def create(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        (self.folder / "locks").mkdir(exist_ok=True)

    def path(self, record_id: str) -> Path:
        return self.folder / record_id

    def root(self, record_id: str) -> Path:
        """The files on a disk or in an image."""
        return self.path(record_id) / "root"

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Locks a record for a change. An instance and its disk share a token, and so a lock."""
        with (self.folder / "locks" / name.rpartition("-")[2]).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def read(self, shape: type[R], record_id: str) -> R | None:
        if not re.fullmatch(f"{shape.kind}-[0-9a-f]+", record_id):
            return None
        try:
            content = (self.path(record_id) / "record.json").read_bytes()
        except FileNotFoundError:
            return None
        return msgspec.json.decode(content, type=shape)

    def all(self, shape: type[R]) -> list[R]:
        ids = sorted(path.name for path in self.folder.glob(f"{shape.kind}-*"))
        return [record for record_id in ids if (record := self.read(shape, record_id))]

    def find(self, record_id: str) -> AnyRecord | None:
        return (
            self.read(VmRecord, record_id)
            or self.read(DiskRecord, record_id)
            or self.read(ImageRecord, record_id)
        )

    def everything(self) -> list[AnyRecord]:
        """Returns all the records, in an order in which they can be deleted."""
        return [*self.all(VmRecord), *self.all(DiskRecord), *self.all(ImageRecord)]

    def write(self, record: Record) -> None:
        write_atomically(self.path(record.id) / "record.json", msgspec.json.encode(record))

    def remove(self, record: DiskRecord | ImageRecord) -> None:
        erase(self.root(record.id))  # first, so that what is half deleted is still listed
        erase(self.path(record.id))


def erase(folder: Path) -> None:
    """Remove a folder if it is there, even with read-only folders in it, as Go and Nix make."""
    if folder.is_symlink():
        folder.unlink()
        return
    for parent, children, _ in os.walk(folder):
        for path in (Path(parent, child) for child in children):
            if not path.is_symlink():
                path.chmod(0o700)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
