"""Ties recovery into the daemon, and decides which requests wait for it or are refused."""

from gpud.images.model import SavedImage
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event
from gpud.machines.reconciler import Reconciler
from gpud.recovery.adoption import Adopter
from gpud.recovery.finder import Finder
from gpud.recovery.repair import GuardRepair
from gpud.recovery.sweeper import Sweeper
from gpud.recovery.tag_writer import TagWriter
from gpud.runtime.clock import AGREES_WITHIN_S
from gpud.runtime.methods import Call
from gpud.store.damage import KEPT_AS
from gpud.store.identity import Identity
from gpud.util.durations import format_duration
from gpud.util.wording import ONLY_WATCHING

PATIENCE_S = 45
NOTICE_LASTS_S = 86400

_LAUNCHES = "launches"
_DAMAGE_NOTICE = "damage_notice"
_DISK_IS_FULL = (
    "This computer's disk is full, so the daemon holds its latest records only in memory, and "
    "launches nothing. Stops, removals and budgets still work. Free some space before it ends."
)


class Recovery:
    def __init__(
        self, identity: Identity, reconciler: Reconciler, adopter: Adopter, is_new: bool
    ) -> None:
        """`is_new` says whether the database has just been created."""
        self._reconciler = reconciler
        self._services = services = reconciler.services
        self._leadership = services.accounts.leadership
        self._repair = GuardRepair(reconciler, adopter)
        self.tag_writer = TagWriter(services)
        self.finder = Finder(identity, reconciler)
        self.sweeper = Sweeper(services, self.finder)
        self._kept_as = services.store.recall(KEPT_AS, str)
        self._identity = identity
        self._launched: set[str] | None = None
        is_from_backup = (services.store.recall(_LAUNCHES, int) or 0) < identity.facts.launches
        if is_new or self._kept_as or is_from_backup:
            self.finder.begin(is_lost=identity.has_past)
            services.store.remember(_LAUNCHES, identity.facts.launches)

    def start(self) -> None:
        if self._kept_as:
            told = (
                f"The database was damaged, and is kept as {self._kept_as}. What could be read of "
                "it is in a new one, and the rest is rebuilt from the clouds' tags."
            )
            self._services.announce(Event("alert", told))
            self._services.store.remember(_DAMAGE_NOTICE, [self._services.clock(), told])
            self._services.store.remember(KEPT_AS, "")
        instances = (each.machine.instance for each in self._reconciler.everything())
        images = self._services.images.everything()
        self._launched = {each.id for each in (*instances, *images) if each}
        self.tick()
        self.note_everything()

    def tick(self) -> None:
        self.finder.tick()
        self.sweeper.tick()
        self._repair.tick()

    def note_machine(self, handle: MachineHandle) -> None:
        self.finder.note(handle.machine.id)
        self.tag_writer.note_machine(handle)
        if instance := handle.machine.instance:
            self._count_launch(instance.id)

    def note_image(self, image: SavedImage, _: object = None) -> None:
        self.finder.note(image.id)
        self.tag_writer.note_image(image)
        self._count_launch(image.id)

    def _count_launch(self, key: str) -> None:
        """Counts a new instance or image outside the database too, which shows up a backup."""
        if self._launched is not None and key not in self._launched:
            self._launched.add(key)
            self._identity.facts.launches += 1
            self._services.store.remember(_LAUNCHES, self._identity.facts.launches)
            self._identity.save()

    def note_everything(self) -> None:
        for handle in self._reconciler.everything():
            self.note_machine(handle)
        for image in self._services.images.everything():
            self.note_image(image)

    def notices(self) -> list[str]:
        at, damage = self._services.store.recall(_DAMAGE_NOTICE, tuple[float, str]) or (0, "")
        notices = [damage] if self._services.clock() < at + NOTICE_LASTS_S else []
        if abs(skew_s := self._services.clock.skew_s) > AGREES_WITHIN_S:
            error = f"{format_duration(abs(skew_s))} {'behind' if skew_s > 0 else 'ahead'}"
            notices.append(f"This computer's clock seems to be {error}. gpud allows for that.")
        if self._services.store.db.has_backlog:
            notices.append(_DISK_IS_FULL)
        if self._leadership.only_watches:
            return [*notices, ONLY_WATCHING, *self.finder.problems.values()]
        return [*notices, *filter(None, [self.finder.why_incomplete(None)])]

    async def admit(self, call: Call) -> None:
        """Applies the method's rules: waits for lost records, or refuses the call."""
        rules, params = call.rules, call.params
        if rules.awaits_recovery == "exempt":
            return
        known = isinstance(name := params.get("name"), str) and self._reconciler.get(name)
        is_prompt = rules.awaits_recovery in (("never", "if_unknown") if known else ("never",))
        await self.finder.catch_up(0 if is_prompt else PATIENCE_S, self._needs_records(call))
        if rules.creates and not (known and known.machine.instance):
            await self.finder.before_launch(call.login, PATIENCE_S)
        if not rules.read_only(params):
            self._leadership.require()
        if rules.creates and not known and not params.get("options", {}).get("on"):
            self._services.require_all_found(None)

    def _needs_records(self, call: Call) -> bool:
        """Whether the call assumes that some machine or image exists. A first launch does not."""
        params = call.params
        if (name := params.get("name")) is not None and self._reconciler.get(name):
            return self._leadership.only_watches
        if call.rules.creates:
            options = params.get("options", {})
            names_one = "image" in options.get("filters", {}) or bool(options.get("on"))
        else:
            names_one = name is not None or "image" in params
        return names_one or call.rules.needs_records(params)

    def note_leadership(self) -> None:
        for handle in self._reconciler.everything():
            handle.observed.not_before.clear()
            handle.invalidate()
        if self._leadership.only_watches:
            self.finder.search_soon()
            self._services.announce(Event("alert", ONLY_WATCHING))
        else:
            self._services.images.start()
