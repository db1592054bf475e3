"""Adds rebuilt machines and images to the daemon's records, or merges them in."""

import itertools

from msgspec.structs import replace

from gpud.clouds.errors import CloudError, Invalid, NotFound
from gpud.errors import UsageError
from gpud.images.model import SavedImage
from gpud.machines import gc, merge
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, Machine, Place
from gpud.machines.planning import LONGEST_NAME, check_name
from gpud.machines.reconciler import Reconciler
from gpud.machines.steps.cleanup import drop_record
from gpud.recovery.leftovers import is_ahead_of
from gpud.recovery.rebuild import ResourceGroup, rebuild_image, rebuild_machine
from gpud.recovery.survey import Survey


class Records:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._services = reconciler.services

    def machines(self) -> dict[str, MachineHandle]:
        return {each.machine.id: each for each in self._reconciler.everything()}

    def images(self) -> dict[str, SavedImage]:
        return {each.id: each for each in self._services.images.everything()}

    def ids(self) -> set[str]:
        return {*self.machines(), *self.images()}

    def places(self) -> set[Place]:
        places = set()
        for handle in self._reconciler.everything():
            places |= {*gc.places_of(handle.machine), *handle.machine.cleanup.places}
        for image in self._services.images.everything():
            if source := image.source:
                places |= {replace(source.place, region=region) for region in image.copies}
        return places

    async def rebuild(self, group: ResourceGroup, survey: Survey) -> Machine | SavedImage | None:
        """Returns None, and notes the error in the survey, if one of the images cannot be read."""
        services, images = self._services, group.images
        for each in group.resources:
            if each.kind == "image":
                try:
                    images[each.id] = await services.accounts.call_in(
                        survey.place(each.region),
                        lambda cloud: cloud.required.images.find_image(each.region, each.id),  # noqa: B023
                    )
                except (Invalid, NotFound):
                    images[each.id] = None
                except CloudError as error:
                    survey.unread[each.region] = str(error)
                    return None
        if group.is_image:
            return rebuild_image(group, survey, services.clock())
        return rebuild_machine(group, survey, services.settings(), services.clock())

    def add(self, found: Machine | SavedImage, group: ResourceGroup) -> None:
        if isinstance(found, SavedImage):
            found.name = _valid_name(found.name, f"recovered-{len(self.images()) + 1}")
            recovered = Event("image", f"the image {found.name} is recovered")
            self._services.images.commit(found, recovered)
            return
        tagged, found.name = found.name, self._free_name(found.name)
        events = [Event("daemon", "recovered from its tags")]
        if found.name != tagged:
            events.append(Event("alert", f'It was called "{tagged}", which it cannot be here.'))
        if (record := group.machine_record) and record.rules and record.rules.had_transfers:
            lost = "Its --push and --pull are not kept in the cloud. Give them again"
            events.append(Event("alert", f"{lost} with `gpud set {found.name}`."))
        handle = MachineHandle(found, self._services)
        handle.commit(*events)
        self._reconciler.track(handle)

    def renew(self, found: Machine | SavedImage) -> None:
        """Updates a record from newer tags, as when another computer has led since."""
        if isinstance(found, SavedImage):
            self._services.images.put(found)
        else:
            merge.renew(self.machines()[found.id], found)

    def is_behind(self, group: ResourceGroup) -> bool:
        handle = self.machines().get(group.id)
        return bool(handle and any(is_ahead_of(handle.machine, r) for r in group.resources))

    def top_up(self, found: Machine | SavedImage) -> None:
        """Adds resources from a region that could not be read before, or that listed them late."""
        if isinstance(found, SavedImage):
            image = self.images()[found.id]
            more = {k: v for k, v in found.copies.items() if v.token not in image.dropped}
            if more.keys() - image.copies.keys() and not image.removing:
                image.copies = more | image.copies
                self._services.images.commit(image)
        else:
            merge.top_up(self.machines()[found.id], found)

    def drop(self, record_id: str, why: str) -> None:
        """Deletes the record, and leaves its resources in the cloud."""
        if handle := self.machines().get(record_id):
            drop_record(handle, why)
        else:
            self._services.images.forget(self.images()[record_id])

    def _free_name(self, name: str) -> str:
        name = _valid_name(name, "recovered")
        stem = name[: LONGEST_NAME - 5]
        names = itertools.chain([name], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(each for each in names if not self._reconciler.get(each))


def _valid_name(name: str, instead: str) -> str:
    """Tags are untrusted text, and a name goes into the SSH config, the terminal and CSV."""
    try:
        check_name(name)
    except UsageError:
        return instead
    return name
