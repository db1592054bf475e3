"""Keeps the tag records in the clouds current, in background tasks that delay no other work."""

import asyncio
import logging
import zlib
from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gpud.images.model import SavedImage
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Copy, Place
from gpud.machines.services import Services
from gpud.machines.tag_record import image_tag_record, machine_tag_record
from gpud.runtime.backoff import backoff_s
from gpud.runtime.record_loop import wait_for

FIRST_RETRY_S = 10
UNLISTED_TRIES = 7
STALE_S = 300  # A listing may still show the previous tag record for this long.

_WRITTEN = "memos"
# The instance is written last, so a current tag record on it implies current ones on the rest.
_KINDS = ("snapshot", "image", "disk", "instance")

log = logging.getLogger(__name__)


class _WantedTags(Struct, frozen=True):
    """A packed tag record, and the tokens of the resources that should carry it."""

    owner: str
    packed: str
    tokens: dict[str, Place]
    stages: list[object]  # A copy is first a snapshot and then an image, and each needs the tags.
    shown: str | None = None  # This is the tag record on the instance when it was last listed.

    @property
    def digest(self) -> int:
        return zlib.crc32(repr((self.packed, sorted(self.tokens), self.stages)).encode())


class TagWriter:
    def __init__(self, services: Services) -> None:
        self._services = services
        # This holds the digest of the last write for each machine or image.
        self._written = services.store.recall(_WRITTEN, dict[str, int]) or {}
        self._written_at: dict[str, float] = {}
        self._checked_at: dict[str, float] = {}
        self._tasks: dict[str, asyncio.Event] = {}  # Each event wakes one record's task.
        self.failures: dict[str, str] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks.keys() - self.failures.keys())

    def note_machine(self, handle: MachineHandle) -> None:
        if handle.is_forgotten:
            self._written.pop(handle.machine.id, None)
        self._start_if_due(handle.machine.id, partial(self._machine_tags, handle))

    def note_image(self, image: SavedImage) -> None:
        if image.removing:
            self._written.pop(image.id, None)
        self._start_if_due(image.id, partial(self._image_tags, image))

    def _machine_tags(self, handle: MachineHandle) -> _WantedTags | None:
        machine, instance = handle.machine, handle.machine.instance
        if handle.is_forgotten or machine.removing or machine.attempt:
            return None
        if not machine.provider.reports_state:
            return None  # No listing could find it again.
        if machine.adoption and not machine.adoption.is_guarded:
            return None  # A release may be about to remove the VM's tags.
        if not (machine.offer and machine.launch.image and machine.place):
            return None
        disk, tokens, stages = machine.disk, {}, []
        if instance:
            tokens = {instance.tags.token: machine.place}
        elif disk and (disk.is_parked or machine.wants_park):
            tokens, stages = _places_of(disk.copies, disk.place), _stages_of(disk.copies)
        elif disk:
            tokens = {disk.token: disk.place}
        if not tokens:
            return None
        packed = machine_tag_record(machine, self._services.accounts.leadership.claim())
        shown = instance.memo if instance else None
        return _WantedTags(machine.owner, packed, tokens, stages, shown)

    def _image_tags(self, image: SavedImage) -> _WantedTags | None:
        if image.source is None or image.removing:
            return None
        packed = image_tag_record(image, self._services.accounts.leadership.claim())
        tokens = _places_of(image.copies, image.source.place)
        return _WantedTags(image.owner, packed, tokens, _stages_of(image.copies))

    def _start_if_due(self, record_id: str, wanted_now: Callable[[], _WantedTags | None]) -> None:
        wanted = self._if_due(record_id, wanted_now())
        if wanted and record_id not in self._tasks:
            self._tasks[record_id] = wake_up = asyncio.Event()
            self._services.tasks.start(self._keep_current(record_id, wanted_now, wake_up))

    def hurry(self) -> None:
        """Retries the failed writes now."""
        self.failures.clear()
        for wake_up in self._tasks.values():
            wake_up.set()

    def _if_due(self, record_id: str, wanted: _WantedTags | None) -> _WantedTags | None:
        if wanted is None or not wanted.tokens or self._services.accounts.leadership.only_watches:
            return None
        is_recent = self._is_recent(record_id)
        if wanted.shown == wanted.packed and not is_recent:
            self._written[record_id] = wanted.digest  # The launch itself may have written the tags.
            return None
        is_checked = self._services.clock() - self._checked_at.get(record_id, 0) < STALE_S
        is_overwritten = wanted.shown is not None and not (is_recent or is_checked)
        return wanted if is_overwritten or self._written.get(record_id) != wanted.digest else None

    def _is_recent(self, record_id: str) -> bool:
        return self._services.clock() - self._written_at.get(record_id, 0) < STALE_S

    async def _keep_current(
        self, record_id: str, wanted_now: Callable[[], _WantedTags | None], wake_up: asyncio.Event
    ) -> None:
        tries = 0
        try:
            while wanted := self._if_due(record_id, wanted_now()):
                tries += 1
                try:
                    if await self._write(record_id, wanted) or tries >= UNLISTED_TRIES:
                        self._written[record_id], tries = wanted.digest, 0
                        self._services.store.remember(_WRITTEN, self._written)
                        continue
                except Exception as error:
                    log.warning("the tag record of %s was not written: %r", record_id, error)
                    self.failures[record_id] = str(error)
                wake_up.clear()
                await wait_for(wake_up, backoff_s(tries, FIRST_RETRY_S))
        finally:
            del self._tasks[record_id]
            self.failures.pop(record_id, None)

    async def _write(self, record_id: str, wanted: _WantedTags) -> bool:
        """Returns False if the cloud did not list every resource yet."""
        services, unlisted = self._services, set(wanted.tokens)
        is_stale = self._is_recent(record_id)
        for place in dict.fromkeys(wanted.tokens.values()):
            if (await services.accounts.of(place.cloud, place.account)).recovery is None:
                return True  # The provider keeps no recovery data.
            _, listed = await services.listings.resources(place, wanted.owner)
            matching = [r for r in listed if r.tags.token in wanted.tokens and r.kind in _KINDS]
            imaged = {each.tags.token for each in matching if each.kind == "image"}
            matching = [r for r in matching if r.kind != "snapshot" or r.tags.token not in imaged]
            for resource in sorted(matching, key=lambda each: _KINDS.index(each.kind)):
                unlisted.discard(resource.tags.token)
                if resource.memo != wanted.packed or is_stale:
                    self._written_at[record_id] = services.clock()
                    await services.accounts.call_in(
                        place,
                        lambda cloud: cloud.required.recovery.write_memo(resource, wanted.packed),  # noqa: B023
                    )
        self._checked_at[record_id] = services.clock()
        return not unlisted


def _places_of(copies: dict[str, Copy], home: Place) -> dict[str, Place]:
    """Leaves out a copy that is the original itself, as on a cloud whose images are global."""
    original = copies[home.region].image if home.region in copies else None
    return {
        copy.token: replace(home, region=region)
        for region, copy in copies.items()
        if copy.image and (region == home.region or not original or copy.image.id != original.id)
    }


def _stages_of(copies: dict[str, Copy]) -> list[object]:
    return [(copy.image.id, copy.image.ready) for copy in copies.values() if copy.image]
