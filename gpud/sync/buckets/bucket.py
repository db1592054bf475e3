"""The objects below a path in a bucket, which a sync lists, reads, writes and deletes."""

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from gpud.sync.buckets.registry import explained
from gpud.sync.buckets.service import Service, nanoseconds
from gpud.sync.buckets.uploads import Uploads
from gpud.sync.side import Listing
from gpud.vm.sync.copier import Copier
from gpud.vm.sync.entries import (
    ABSENT,
    FILE,
    FOLDER,
    Conflict,
    Entry,
    Outcome,
    Problem,
    attempt,
    folders_above,
    is_safe_name,
    part_size_for,
)
from gpud.vm.sync.objects import FINISH, GET, PUT, Objects, metadata_of, with_metadata
from gpud.vm.sync.rules import Rules
from gpud.vm.sync.threads import in_parallel, slices
from gpud.vm.sync.tree import Top
from gpud.vm.sync.versions import KEPT_MARK, is_kept_version
from gpud.vm.sync.web import Refused, Request, with_headers

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_DELETES_PER_REQUEST = 1000
_MARKER = "marker"  # This is the `detail` of a folder that exists as an empty object.

Digests = Callable[[Sequence[tuple[Entry, int]]], list[Outcome[str]]]


class BucketSide(Objects):
    is_bucket = True

    def __init__(
        self, service: Service, path: str, shown: str, uploads: Uploads, suffix: str = ""
    ) -> None:
        super().__init__(service.web)
        self.end = self
        self.service = service
        self.payer = service.payer
        self.path = path.removesuffix("/")
        self._prefix = f"{self.path}/" if self.path else ""
        self.shown = shown
        # S3's endpoint changes once the region is known, and a ledger needs a fixed name.
        self.host = (
            "s3:/" if service.cloud == "aws" and service.is_vendor_service else service.endpoint
        )
        self._names_folder = path.endswith("/") or not path
        # If this is set, a machine reads the objects, as it is nearer to them.
        self.digests_elsewhere: Digests | None = None
        self._uploads = uploads
        self._suffix = suffix  # The suffix is added to every key, to write kept versions.
        self._store: ObjectStore | None = None
        self._opening = threading.Lock()

    def key(self, name: str) -> str:
        return (f"{self.path}/{name}" if self.path and name else self.path or name) + self._suffix

    def top(self) -> Top:
        with explained(self.service, f"{self.shown} cannot be listed"):
            entry = self._top_entry()
        return Top(f"/{self.service.bucket}/{self.path}".removesuffix("/"), entry, [])

    def below(self, name: str) -> "BucketSide":
        shown = f"{self.shown.removesuffix('/')}/{name}"
        return BucketSide(self.service, self.key(name), shown, self._uploads)

    def listing(self, rules: Rules) -> Listing:
        listing, prefix = Listing({}, {}, [], []), self._prefix
        has_rules = bool(rules)
        with explained(self.service, f"{self.shown} cannot be listed"):
            for found in self.service.objects(prefix):
                name = found.name[len(prefix) :]
                is_marker = not found.size and (name.endswith("/") or not name)
                name = name.removesuffix("/") if is_marker else name
                if (is_marker and not name) or (has_rules and rules.leaves_out(name, is_marker)):
                    history = re.match(r"(?is)(.*?/)??\.git(?=/|$)", name)
                    if history and history[0] not in listing.ignored[-1:]:
                        # gpud itself excludes .git, so the report must name it.
                        listing.ignored.append(history[0])
                    continue
                if is_safe_name(name):
                    _add(listing, _folder(name, _MARKER) if is_marker else Entry(name, *found[1:]))
                elif not name or is_safe_name(name.removesuffix("/")):
                    listing.unreadable[name or "./"] = (
                        f"the object {found.name} holds data, but its name ends in a slash, as "
                        "no file's can. Rename or delete that object"
                    )
                else:
                    listing.unreadable[name] = "its name has an empty, . or .. part"
        return listing

    def cannot_hold(self, name: str) -> str | None:
        return self.service.cannot_hold(self.key(name))

    def folding(self) -> tuple[bool, bool]:
        return False, False

    def digests(self, files: Sequence[tuple[Entry, int]]) -> list[Outcome[str]]:
        if self.digests_elsewhere:
            return self.digests_elsewhere(files)
        return in_parallel(lambda file: attempt(self.digest, file[0]), files, 12)

    def make_folders(self, entries: Sequence[Entry]) -> list[Outcome[None]]:
        return [None] * len(entries)

    def set_attributes(self, entries: Sequence[Entry]) -> list[Outcome[str]]:
        # An object's metadata changes only with its next upload.
        return [entry.replaces or ABSENT for entry in entries]

    def set_aside(self, entries: Sequence[Entry], suffix: str) -> list[Outcome[str]]:
        """A bucket cannot rename, so each object is copied."""
        kept = BucketSide(self.service, self.path, self.shown, self._uploads, suffix)
        outcomes: dict[str, Outcome[str]] = {}

        def on_file(entry: Entry, outcome: Outcome[str]) -> None:
            name = kept.key(entry.name).rpartition("/")[2]
            outcomes[entry.name] = outcome if isinstance(outcome, Problem) else name

        def find_earlier(entry: Entry) -> None:
            """A sync whose upload then failed may have kept the same contents already."""
            for other in self.service.objects(self.key(entry.name) + KEPT_MARK):
                if other.detail == entry.detail and is_kept_version(other.name):
                    outcomes[entry.name] = other.name.rpartition("/")[2]

        in_parallel(partial(attempt, find_earlier), [x for x in entries if x.detail], self.workers)
        missing = [entry for entry in entries if entry.name not in outcomes]
        Copier(self, kept, None, on_file, lambda *_: None).copy(missing)
        return [outcomes[entry.name] for entry in entries]

    def delete(self, entries: Sequence[Entry]) -> list[Outcome[bool]]:
        """A folder disappears with its last object, once its marker object is deleted too."""
        files = [entry for entry in entries if entry.kind != FOLDER]
        in_bulk = self.service.cloud == "aws" and all(entry.replaces is None for entry in files)
        batches = slices(files, _DELETES_PER_REQUEST if in_bulk else 1)
        outcomes = chain.from_iterable(in_parallel(self._delete_batch, batches, self.workers))
        keys = [f"{self.key(entry.name)}/" for entry in entries if entry.detail == _MARKER]
        requests = [self.service.request("DELETE", key) for key in keys]
        in_parallel(lambda request: attempt(self.service.send, request), requests, self.workers)
        return [True if entry.kind == FOLDER else next(outcomes) for entry in entries]

    def read_file(self, entry: Entry) -> tuple[Entry, bytes]:
        if store := self._store_for(entry):
            with _on_obstore_error():
                result = store.get(self.key(entry.name))
                if (result.meta["e_tag"] or "").strip('"') == entry.stamp:
                    metadata = {name.lower(): value for name, value in result.attributes.items()}
                    content: Any = memoryview(result.bytes())
                    return with_metadata(entry, metadata), content
        return super().read_file(entry)

    def write_file(self, entry: Entry, data: bytes) -> str:
        is_plain = entry.replaces is None and not self.needs_checksums
        if is_plain and (store := self._store_for(entry)):
            with _on_obstore_error():
                key = self.key(entry.name)
                put = store.put(key, data, attributes=metadata_of(entry), use_multipart=False)
                return (put["e_tag"] or "").strip('"')
        self._check_unchanged(entry)
        return super().write_file(entry, data)

    def finish(self, entry: Entry) -> str:
        if entry.size > part_size_for(entry.size):
            self._check_unchanged(entry)
        stamp = super().finish(entry)
        self.forget_upload(entry.name)
        return stamp

    def resume_upload(self, entry: Entry) -> dict[int, str]:
        return self._uploads.resume(self.key(entry.name), entry)

    def forget_upload(self, name: str) -> None:
        self._uploads.forget(self.key(name))

    def step_request(self, entry: Entry, step: str) -> Request:
        """Builds the request for one step of a transfer, without authorizing it."""
        key, service = self.key(entry.name), self.service
        if step == GET:
            return service.request("GET", key)
        if step == PUT:
            return service.put_request(key, entry)
        if step == FINISH:
            return service.finish_request(key, self._uploads.ids[key], entry)
        return service.part_request(key, self._uploads.ids[key], int(step))

    def request_for(self, entry: Entry, step: str, headers: dict[str, str]) -> Request:
        return self.service.authorize(with_headers(self.step_request(entry, step), headers))

    def _top_entry(self) -> Entry | None:
        try:
            if next(self.service.objects(self._prefix, 1), None) or not self.path:
                return _folder("")
        except Refused as refusal:
            # A SAS or a policy may open one object, and allow no listing.
            head = attempt(self._head, "") if not self._names_folder else None
            if isinstance(head, Entry):
                return head
            raise refusal from None
        first = None if self._names_folder else next(self.service.objects(self.path, 1), None)
        return first._replace(name="") if first and first.name == self.path else None

    def _head(self, name: str) -> Entry | None:
        try:
            headers = self.service.send(self.service.request("HEAD", self.key(name))).headers
        except Refused as refusal:
            if refusal.reply.status == 404:
                return None
            raise
        changed = nanoseconds(parsedate_to_datetime(headers["last-modified"]))
        stamp = headers["etag"].strip('"')
        return Entry(name, FILE, int(headers["content-length"]), changed, None, stamp)

    def _store_for(self, entry: Entry) -> "ObjectStore | None":
        """Returns None where obstore cannot serve: for some logins, and for unprintable keys."""
        if self._store is None:
            with self._opening, _on_obstore_error():
                self._store = self._store or self.service.store()
        return self._store if self.key(entry.name).isprintable() else None

    def _check_unchanged(self, entry: Entry) -> None:
        if entry.replaces is not None:
            present = self._head(entry.name)
            if (present.stamp if present else ABSENT) != entry.replaces:
                raise Conflict

    def _delete_batch(self, batch: Sequence[Entry]) -> list[Outcome[bool]]:
        stores = [self._store_for(entry) for entry in batch]
        if len(batch) > 1 and all(stores) and (store := stores[0]):
            with _on_obstore_error():
                store.delete([self.key(entry.name) for entry in batch])
                return [True] * len(batch)
        return [attempt(self._delete_one, entry) for entry in batch]

    def _delete_one(self, entry: Entry) -> bool:
        self._check_unchanged(entry)
        self.service.send(self.service.request("DELETE", self.key(entry.name)))
        return True


def _folder(name: str, detail: str = "") -> Entry:
    return Entry(name, FOLDER, 0, 0, None, "", detail)


def _add(listing: Listing, entry: Entry) -> None:
    """Adds an entry and its folders. If a bucket has both `a` and `a/b`, the folder wins.

    That is reported unless `a` is empty, as some tools mark a folder with such an object.
    """
    entries = listing.entries
    for folder in (*[entry.name] * (entry.kind == FOLDER), *folders_above(entry.name)):
        known = entries.get(folder)
        if known and known.kind == FOLDER:
            break
        if known and known.size:
            listing.unreadable[folder] = "a folder has the same name"
        entries[folder] = entry if folder == entry.name else _folder(folder)
    if entry.kind == FILE:
        entries.setdefault(entry.name, entry)


def _on_obstore_error() -> AbstractContextManager[None]:
    """Ends the block quietly, so that the caller repeats the work with a request of gpud's own.

    That request retries more kinds of refusal, and fails with a typed cause. obstore's errors
    tell their cause only in text, which may also hold a signature.
    """
    from obstore.exceptions import BaseError

    return suppress(BaseError, OSError, ValueError)
