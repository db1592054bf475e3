"""Makes, copies and deletes named images, each in a task that carries on after a restart."""

import asyncio
import contextlib
import logging
import uuid
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from gpud.clouds.errors import CloudError, Invalid, NotFound, QuotaExceeded
from gpud.clouds.interface import Cloud, Image, Resource
from gpud.clouds.tags import Tags
from gpud.errors import GpudError, UsageError, suggestion
from gpud.images.model import ImageTable, SavedImage
from gpud.machines import gc
from gpud.machines.model import Copy, Event, Place
from gpud.runtime.accounts import Accounts
from gpud.runtime.backoff import poll_pause_s
from gpud.runtime.events import Topic
from gpud.runtime.record_loop import Tasks, run_steps
from gpud.store.stored_copy import StoredCopy

LONGEST_COPY_S = 24 * 3600
FINAL_ERRORS = (Invalid, NotFound, QuotaExceeded)

log = logging.getLogger(__name__)


class Images:
    def __init__(
        self, accounts: Accounts, table: ImageTable, clock: Callable[[], float], tasks: Tasks
    ) -> None:
        self.changed: Topic[[SavedImage, Event | None]] = Topic()
        self._runner = tasks
        self._accounts = accounts
        self._table = table
        self._clock = clock
        self._images = {image.id: image for image in table.everything()}
        self._stored = {key: StoredCopy(image) for key, image in self._images.items()}
        self._watched_since: dict[str, float] = {}  # The keys are tokens, and sleep does not count.
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._wake_ups: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def start(self) -> None:
        for image in self._images.values():
            self._wake(image)

    def put(self, image: SavedImage) -> None:
        """Stores the image in place of any record with the same id."""
        if task := self._tasks.pop(image.id, None):
            task.cancel()
        self.commit(image)

    def forget(self, image: SavedImage) -> None:
        """Deletes the record, and leaves the image's copies in the cloud."""
        if task := self._tasks.pop(image.id, None):
            task.cancel()
        self._table.forget(image)
        del self._images[image.id], self._stored[image.id]
        self.changed.publish(image, None)

    def everything(self) -> list[SavedImage]:
        return sorted(self._images.values(), key=lambda image: (image.name, image.created_at))

    def has(self, image: SavedImage) -> bool:
        return image.id in self._images

    def get(self, name: str) -> SavedImage | None:
        """While an image is being rebuilt, its name still means the one that is ready."""
        named = [each for each in self.everything() if each.name == name and not each.removing]
        return max(named, key=lambda each: (bool(each.original), each.created_at), default=None)

    def named(self, name: str) -> SavedImage:
        if image := self.get(name):
            return image
        hint = suggestion(name, [each.name for each in self.everything()])
        hint = hint or " `gpud image ls` lists them."
        raise UsageError(f'No image is called "{name[:64]}".{hint}')

    def is_reading(self, resource: Resource) -> bool:
        """Whether the resource is a disk that is being saved, and so must not be deleted yet."""
        sources = (each.source for each in self._images.values() if each.is_under_way)
        tokens = (source.disk_token for source in sources if source)
        return resource.kind == "disk" and resource.tags.token in tokens

    def commit(self, image: SavedImage, event: Event | None = None) -> None:
        self._store(image)
        self._wake(image)
        self.changed.publish(image, event)

    def want_in(self, image: SavedImage, region: str) -> None:
        if image.removing or image.failure:
            raise NotFound(image.failure or f"The image {image.name} is being removed.")
        if region not in image.copies:
            image.copies[region] = Copy(token=str(uuid.uuid4()), asked_at=self._clock())
            self.commit(image)

    def drop_copy(self, image: SavedImage, region: str) -> None:
        image.dropped[image.copies.pop(region).token] = region
        self.commit(image)

    def remove(self, image: SavedImage) -> None:
        image.removing = True
        image.dropped |= {copy.token: region for region, copy in image.copies.items()}
        self.commit(image)

    async def advance(self, image: SavedImage, region: str) -> Image | None:
        """Begins or continues one copy, and returns it once complete. A final error drops it."""
        async with self._locks[image.id]:
            source, copy = image.source, image.copies.get(region)
            if source is None or copy is None or image.removing:
                raise NotFound(image.failure or f"the image {image.name} has no copy in {region}.")
            if copy.ready_image:
                return copy.ready_image
            home, tags, original = source.place, image.tags(copy.token), image.original
            if region != home.region and not original:
                return None

            call = copy_call(source.disk_id, source.facts, image.copies, home.region, region, tags)
            image.unlisted[copy.token] = self._clock()
            self._store(image)
            try:
                copy.image = await self._accounts.call_in(home, call)
                if not copy.ready_image and self._watched_s(copy) > LONGEST_COPY_S:
                    raise Invalid("the cloud did not finish it in a day.")
            except FINAL_ERRORS as error:
                self._fail(image, region, error)
                raise
            if original and original.id == copy.image.id and region != home.region:
                image.unlisted.pop(copy.token, None)  # A global image needed no new copy.
            self._store(image)
            done = Event("image", f"the image {image.name} is ready in {region}")
            self.changed.publish(image, done if copy.ready_image else None)
            return copy.ready_image

    def _watched_s(self, copy: Copy) -> float:
        """Only the daemon's own calls advance a copy, so time without a daemon does not count."""
        now = asyncio.get_running_loop().time()
        return now - self._watched_since.setdefault(copy.token, now)

    def _store(self, image: SavedImage) -> None:
        is_known = self._images.get(image.id) is image
        stored = self._stored[image.id] if is_known else StoredCopy(image)
        with stored.saving():
            self._table.save(image)
        self._images[image.id], self._stored[image.id] = image, stored

    def _fail(self, image: SavedImage, region: str, error: CloudError) -> None:
        failure = f"the image {image.name} could not be made in {region}: {error}"
        is_original = image.source is not None and region == image.source.place.region
        if is_original:
            image.failure = failure
        for each in list(image.copies) if is_original else image.copies.keys() & {region}:
            image.dropped[image.copies.pop(each).token] = each
        self.commit(image, Event("failed", failure))

    def _wake(self, image: SavedImage) -> None:
        self._wake_ups[image.id].set()
        if image.id not in self._tasks:
            self._tasks[image.id] = self._runner.start(self._drive(image))

    async def _drive(self, image: SavedImage) -> None:
        began_at, leadership = self._clock(), self._accounts.leadership

        async def step() -> float:
            poll_s = 1.0
            try:
                if image.source and _has_work(image):
                    poll_s = await self._work_on(image, image.source.place)
            except GpudError as error:
                log.warning("the image %s is held up: %r", image.name, error)
            if image.removing and not _has_work(image):
                self._table.forget(image)
                del self._images[image.id]
            return poll_pause_s(poll_s, (self._clock() - began_at) / 10)

        def is_done() -> bool:
            is_complete = not (image.removing or _has_work(image))
            return is_complete or leadership.only_watches or not self.has(image)

        wake_up, roll_back = self._wake_ups[image.id], self._stored[image.id].roll_back
        await run_steps(f"the image {image.name}", step, is_done, wake_up, roll_back)
        del self._tasks[image.id]
        if not self.has(image):
            del self._stored[image.id]
            self.changed.publish(image, Event("image", f"the image {image.name} is removed"))

    async def _work_on(self, image: SavedImage, home: Place) -> float:
        """Advances the image's copies and deletions, and returns the cloud's polling interval."""
        traits = (await self._accounts.of(home.cloud, home.account)).traits
        for region in _unfinished(image):
            with contextlib.suppress(*FINAL_ERRORS):
                await self.advance(image, region)
        for region in sorted(set(image.dropped.values())):
            await self._delete_dropped(image, replace(home, region=region), traits.listing_lag_s)
        return traits.poll_s

    async def _delete_dropped(self, image: SavedImage, place: Place, lag_s: float) -> None:
        call = self._accounts.call_in
        tokens = {token for token, where in image.dropped.items() if where == place.region}
        async with self._locks[image.id]:  # Otherwise the listing could miss a copy being made.
            called_since = self._clock() - 2 * lag_s
            resources = await call(place, lambda cloud: cloud.resources(place.region, image.owner))
            image.unlisted = gc.still_unlisted(image.unlisted, resources, called_since)
        left = [each for each in resources if each.tags in map(image.tags, tokens)]
        for resource in gc.first_to_go(left):
            await call(place, lambda cloud: cloud.delete(resource))  # noqa: B023
        for token in () if left else tokens - image.unlisted.keys():
            del image.dropped[token]
        self._store(image)


def copy_call(
    disk_id: str, facts: Image, copies: dict[str, Copy], home: str, region: str, tags: Tags
) -> Callable[[Cloud], Image]:
    """Returns the call that saves a disk in its `home` region, or copies that image to another."""
    if region == home:
        arch = facts.arch or "x86_64"
        return lambda cloud: cloud.required.images.save_disk(region, disk_id, arch, tags)
    original = copies[home].image
    assert original
    return lambda cloud: cloud.required.images.copy_image(original, home, region, tags)


def _has_work(image: SavedImage) -> bool:
    return bool(image.dropped or _unfinished(image))


def _unfinished(image: SavedImage) -> list[str]:
    copies = {} if image.removing else image.copies
    return [region for region, copy in copies.items() if not copy.ready_image]
