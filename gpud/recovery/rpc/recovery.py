"""The methods that find lost machines, take them over, and sweep."""

from gpud import api
from gpud.errors import UsageError
from gpud.machines.model import Event
from gpud.machines.services import Services
from gpud.offers.query import NO_CLOUD
from gpud.recovery.controller import Recovery
from gpud.runtime.methods import Login, SocketMethod, always
from gpud.runtime.record_loop import poll

TAKEOVER_WAIT_S = 60


class RecoveryApi:
    def __init__(self, services: Services, recovery: Recovery) -> None:
        self._services = services
        self._recovery = recovery

    @SocketMethod(awaits_recovery="exempt")
    async def notices(self) -> list[str]:
        return self._recovery.notices()

    @SocketMethod(awaits_recovery="exempt")
    async def recover(
        self, login: Login, take_over: bool = False, skip_unread: bool = False
    ) -> api.Recovered:
        finder, leadership = self._recovery.finder, self._services.accounts.leadership
        records = finder.records
        if not self._services.settings().clouds.enabled:
            raise UsageError(NO_CLOUD)
        before = records.ids()
        notes = [each.problem for each in await finder.search(login, "asked") if each.problem]
        if skip_unread:
            finder.skip_unread()
        if take_over and leadership.only_watches:
            finder.take_over()
            self._services.announce(Event("daemon", "this computer has taken the machines over"))
        if take_over:
            notes += await self._announce_takeover()
        return {
            "owner": finder.owner,
            "only_watches": leadership.only_watches,
            "machines": [each.machine.name for each in records.machines().values()],
            "images": [each.name for each in records.images().values()],
            "found": len(records.ids() - before),
            "notes": notes,
        }

    @SocketMethod(read_only=always, needs_records=always)
    async def leftovers(self, login: Login) -> api.Sweep:
        return await self._recovery.sweeper.report(login)

    @SocketMethod()
    async def sweep(self, login: Login, keys: list[str]) -> api.Swept:
        return await self._recovery.sweeper.delete(login, keys)

    async def _announce_takeover(self) -> list[str]:
        """Writes the takeover into the tags, from which the former leader learns of it."""
        tag_writer = self._recovery.tag_writer
        tag_writer.hurry()
        self._recovery.note_everything()
        await poll(lambda: not tag_writer.is_busy, TAKEOVER_WAIT_S, 0.05)
        if not (tag_writer.is_busy or tag_writer.failures):
            return []
        why = next(iter(tag_writer.failures.values()), "The cloud is slow.")
        return [
            f"Not every tag says so yet, so the other computer may go on changing machines. {why} "
            "It is tried again; meanwhile, run `gpud daemon stop` there."
        ]
