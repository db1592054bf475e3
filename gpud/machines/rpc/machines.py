"""The methods that report on machines, reach them, stop them and remove them."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Sequence

from asyncssh import SSHKey

from gpud import api
from gpud.errors import GpudError
from gpud.local.ssh_config import long_name
from gpud.local.ssh_files import write_host_keys
from gpud.machines import intents
from gpud.machines.handle import MachineHandle
from gpud.machines.health import describe_link_error
from gpud.machines.inventory_text import describe_files
from gpud.machines.links import target_of
from gpud.machines.observed import Step
from gpud.machines.reconciler import Reconciler
from gpud.machines.rpc import Api
from gpud.machines.steps.sync import pull_before_removal
from gpud.machines.views import machine_view
from gpud.remote.keys import keep_login_key
from gpud.runtime.methods import SocketMethod, always
from gpud.runtime.record_loop import poll
from gpud.util.wording import ONLY_WATCHING

CATCH_UP_S = 3
NEW_KEY_S = 60
LISTING_S = 3
MOST_EVENTS = 10_000
EVENTS_HELD = 1000
UPDATE_GAP_S = 0.02  # This pause lets a burst of changes share one message.


class MachinesApi(Api):
    def __init__(self, reconciler: Reconciler, key: SSHKey) -> None:
        super().__init__(reconciler)
        self._key = key

    @SocketMethod(read_only=always, needs_records=always)
    async def status(self, name: str | None = None) -> list[api.MachineView]:
        chosen = self._reconciler.everything() if name is None else [self._reconciler.named(name)]
        await catch_up(chosen)
        return [machine_view(each) for each in chosen if not each.is_forgotten]

    @SocketMethod(read_only=always, essential=True)
    async def machine(self, name: str) -> api.MachineView:
        await catch_up([handle := self._reconciler.named(name)])
        return machine_view(handle)

    @SocketMethod(read_only=always)
    async def why(self, name: str) -> api.Explanation:
        await catch_up([handle := self._reconciler.named(name)])
        events = self._services.store.events(name, 12)
        return {
            "machine": machine_view(handle),
            "choice": handle.machine.launch.choice,
            "events": [each for each in events if each["at"] >= handle.machine.created_at],
        }

    @SocketMethod(read_only=always)
    async def events(self, name: str | None = None, limit: int = 50) -> list[api.EventView]:
        events = self._services.store.events(name, min(max(limit, 1), MOST_EVENTS))
        if name and not events:
            self._reconciler.named(name)
        return events

    @SocketMethod(awaits_recovery="if_unknown", essential=True)
    async def stop(self, name: str, force: bool = False) -> api.MachineView:
        intents.ask_stop(handle := self._reconciler.named(name), force=force)
        self._services.stop_asked.publish(name)
        return machine_view(handle)

    @SocketMethod()
    async def remove(self, name: str) -> api.MachineView:
        if (handle := self._reconciler.named(name)).machine.spec.policy.pull:
            await catch_up([handle])
            await pull_before_removal(handle)
        intents.ask_removal(handle)
        return machine_view(handle)

    @SocketMethod()
    async def new_files(self, name: str) -> str | None:
        handle = self._reconciler.named(name)
        files = handle.machine.status.kept_files
        if handle.link and handle.observed.live_report:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LISTING_S):
                    inventory = await handle.ask_inventory("list")
                    files = (inventory and inventory.files) or files
        return describe_files(files) if files and files.count else None

    @SocketMethod(essential=True)
    async def cancel(self, name: str) -> api.MachineView | None:
        if (handle := self._reconciler.get(name)) is None:
            return None  # The `up` was interrupted before it made a record.
        intents.cancel_up(handle)
        return machine_view(handle)

    @SocketMethod(read_only=always, essential=True)
    async def access(self, name: str) -> api.Access:
        home = self._services.home
        keep_login_key(home.login_key, self._key)  # The user's ssh needs a deleted key file back.
        await catch_up([handle := self._reconciler.named(name)])
        if self._services.accounts.leadership.only_watches and not handle.machine.launch.public_key:
            raise GpudError(f"{name} does not have this computer's key. {ONLY_WATCHING}")
        await _await_key(handle)
        machine, link_error = handle.machine, handle.observed.link_error
        target = target_of(handle)
        # The pull before a stop logs in through this method, so it is let through.
        is_stopping = machine.stop and not handle.observed.transferring
        if target is None or is_stopping or machine.removing:
            view = machine_view(handle)
            raise GpudError(f"{name} is {view['state']} ({view['reason']}). Run `gpud up {name}`.")
        if link_error and link_error.kind == "wrong_key":
            raise GpudError(describe_link_error(machine, link_error))
        machine.status.used = True
        handle.commit()
        self._services.accessed.publish(name)
        try:
            write_host_keys(home, self._reconciler)
        except OSError as error:
            raise GpudError(f"{home.known_hosts} cannot be written: {error}.") from None
        return {
            "address": target.address,
            "port": target.port,
            "user": target.user,
            "key_file": str(home.login_key),
            "known_hosts_file": str(home.known_hosts),
            "host_alias": long_name(name),
            "host_keys": list(target.host_keys),
            "proxy_command": target.proxy_command,
        }

    @SocketMethod(read_only=always, needs_records=always, awaits_recovery="never", essential=True)
    async def watch(
        self, name: str | None = None, after_event: int = 0
    ) -> AsyncIterator[api.Update]:
        """A slow client gets the latest state, not a backlog."""
        names: set[str] = set()
        events: deque[api.EventView] = deque(maxlen=EVENTS_HELD)
        has_news = asyncio.Event()

        def note(machine: str | None, news: Sequence[api.EventView]) -> None:
            if name in (None, machine):
                names.update([machine] if machine else [])
                events.extend(news)
                has_news.set()

        with self._services.changed.watched_by(note):
            present = [x for x in self._reconciler.everything() if name in (None, x.machine.name)]
            latest = self._services.store.events(name, EVENTS_HELD) if after_event else []
            missed = [event for event in latest if event["id"] > after_event]
            yield {"machines": list(map(machine_view, present)), "removed": [], "events": missed}
            while True:
                await has_news.wait()
                changed = {each: self._reconciler.get(each) for each in sorted(names)}
                latest = list(events)
                for taken in (names, events, has_news):
                    taken.clear()
                yield {
                    "machines": [machine_view(each) for each in changed.values() if each],
                    "removed": [each for each, handle in changed.items() if handle is None],
                    "events": latest,
                }
                await asyncio.sleep(UPDATE_GAP_S)


async def _await_key(handle: MachineHandle) -> None:
    """Waits while a machine that was launched with another login key is given this one."""
    machine, observed = handle.machine, handle.observed

    def is_pending() -> bool:
        has_key = machine.launch.public_key == handle.services.public_key
        if has_key or observed.only_watches or machine.stop or not machine.is_running:
            return False
        is_silent = not (observed.report or observed.link_error or handle.is_left_alone)
        return observed.needs_key or observed.has_temporary_key or is_silent

    await poll(lambda: not is_pending() or Step.AUTHORIZE_KEY in observed.retries, NEW_KEY_S, 0.05)
    if observed.needs_key and (retry := observed.retries.get(Step.AUTHORIZE_KEY)):
        raise GpudError(f"{machine.name} could not be given this computer's key: {retry.message}")


async def catch_up(machines: list[MachineHandle]) -> None:
    """Waits briefly for fresh readings after the daemon starts or the computer wakes."""
    await poll(lambda: not any(map(_is_stale, machines)), CATCH_UP_S)


def _is_stale(handle: MachineHandle) -> bool:
    machine, observed = handle.machine, handle.observed
    is_just_awake = handle.clock() - observed.awake_since < CATCH_UP_S
    if not is_just_awake or machine.instance is None or machine.removing or machine.request:
        return False
    if not observed.listed_at:
        return Step.REFRESH not in observed.retries
    if machine.offer and not machine.offer.priced_at and Step.FIND_PRICE not in observed.retries:
        return True
    if observed.only_watches or not machine.is_running:
        return False
    if machine.unread:  # The machine was just recovered, and its guard's policy is unread.
        return not observed.retries and (not observed.link_error or observed.needs_key)
    return target_of(handle) is not None and not (observed.report or observed.link_error)
