"""Opens each cloud account, and runs its calls off the event loop with a deadline."""

import asyncio
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gpud.clouds.errors import CloudError, LoginFailed, OutcomeUnknown, PartlyListed
from gpud.clouds.interface import Cloud
from gpud.machines.model import Place
from gpud.runtime.events import Topic
from gpud.runtime.leader import Leadership
from gpud.store.database import Store
from gpud.util import logins

CALL_DEADLINE_S = 90
LOGINS_KEPT = 4
THREADS_PER_LANE = 12

T = TypeVar("T")
Login = frozenset[tuple[str, str]]


class Accounts:
    """A machine is only ever handled through a login that opens the account it was made in."""

    def __init__(
        self,
        open_cloud: Callable[[str, Mapping[str, str]], Cloud],
        store: Store,
        leadership: Leadership,
    ) -> None:
        self.leadership = leadership
        self._open_cloud = open_cloud
        self._store = store
        self._environments: list[Mapping[str, str]] = []  # The most recent comes first.
        self._opened: dict[tuple[str, Login], asyncio.Task[Cloud]] = {}
        self._by_account: dict[tuple[str, str], Cloud] = {}
        self._login_errors: dict[tuple[str, str], str] = {}
        self.logged_out: Topic[[str, str, LoginFailed]] = Topic()
        self._lanes: dict[str, ThreadPoolExecutor] = {}

    def add_login(self, environment: Mapping[str, str]) -> None:
        """Remembers the login variables of a client's shell, in memory only."""
        others = [each for each in self._environments if each != environment]
        self._environments = [environment, *others][:LOGINS_KEPT]

    @property
    def latest_login(self) -> Mapping[str, str]:
        return next(filter(None, self._environments), {})

    def login_for_syncs(self, stored: Mapping[str, str] | None) -> Mapping[str, str]:
        """Returns the login for a sync, plus the paths of all known logins, which a sync skips."""
        login = self.latest_login if stored is None else logins.renewed(stored, self._environments)
        known = *self._environments, *(self._remembered(*each) for each in self._by_account)
        paths = {path for each in known for path in logins.login_paths(each)}
        # A variable such as GOOGLE_CREDENTIALS may hold the login itself, and not a path.
        return {**login, logins.OTHER_LOGIN_PATHS: "\n".join(filter(os.path.lexists, paths))}

    def reopen(self) -> None:
        """Forgets the open clouds, because their settings have changed."""
        self._opened.clear()
        self._by_account.clear()

    async def open(self, name: str, environment: Mapping[str, str] | None = None) -> Cloud:
        """Opens the cloud with the given shell's login, or else with the latest shell's."""
        if environment is None:
            environment = self._environments[0] if self._environments else {}
        login = logins.login_variables(environment, name)
        key = name, frozenset(login.items())
        opening = self._opened.pop(key, None)
        if opening is None or (opening.done() and opening.exception()):
            opening = asyncio.create_task(self.run(name, lambda: self._open_cloud(name, login)))
        self._opened[key] = opening
        for stale in [each for each in self._opened if each[0] == name][: -LOGINS_KEPT - 1]:
            del self._opened[stale]
        return await asyncio.shield(opening)

    def scratch_path(self, name: str) -> str:
        """Returns where an open cloud mounts scratch disks, for use in a message."""
        clouds = (cloud for (each, _), cloud in self._by_account.items() if each == name)
        return next((cloud.traits.scratch_path for cloud in clouds), "") or "its scratch disk"

    async def identify(self, name: str, environment: Mapping[str, str]) -> str:
        """Returns the account that a shell's login opens, and remembers how to open it again."""
        cloud = await self.open(name, environment)
        account = await self.run(name, cloud.account)
        self._by_account[name, account] = cloud
        pointers = logins.without_secrets(logins.login_variables(environment, name))
        self._store.remember(f"login/{name}/{account}", pointers)
        return account

    async def of(self, name: str, account: str) -> Cloud:
        if cloud := self._by_account.get((name, account)):
            return cloud
        remembered = self._remembered(name, account)
        errors: list[CloudError] = []
        for environment in [*self._environments, remembered]:
            try:
                if await self.identify(name, environment) == account:
                    return self._by_account[name, account]
                errors.append(_other_account(name, account))
            except CloudError as error:
                errors.append(error)
        # A remembered profile is the machine's own login, so its error is the one to report.
        failure = errors[-1 if any("PROFILE" in key for key in remembered) else 0]
        if isinstance(failure, LoginFailed):
            self._note_login_error(name, account, failure)
        raise failure

    async def call(self, name: str, account: str, action: Callable[[Cloud], T]) -> T:
        cloud = await self.of(name, account)

        def in_the_account() -> T:
            # Another account's empty listing would read as "the machine is gone".
            if cloud.account() != account:
                raise _other_account(name, account)
            return action(self.leadership.read_only_unless_leading(cloud))

        try:
            result = await self.run(name, in_the_account)
        except LoginFailed as error:
            self._note_login_error(name, account, error)
            raise
        except PartlyListed as error:
            self.leadership.observe(error.found)
            raise
        self._login_errors.pop((name, account), None)
        if isinstance(result, list):  # Any listing may show that another computer has taken over.
            self.leadership.observe(result)
        return result

    async def call_in(self, place: Place, action: Callable[[Cloud], T]) -> T:
        return await self.call(place.cloud, place.account, action)

    def _remembered(self, name: str, account: str) -> dict[str, str]:
        return self._store.recall(f"login/{name}/{account}", dict[str, str]) or {}

    def login_error(self, name: str, account: str) -> str | None:
        """Returns the login error, if the account's last call failed with one."""
        return self._login_errors.get((name, account))

    def _note_login_error(self, name: str, account: str, error: LoginFailed) -> None:
        self._by_account.pop((name, account), None)
        if (name, account) not in self._login_errors:
            self._login_errors[name, account] = str(error)
            self.logged_out.publish(name, account, error)

    async def run(self, lane: str, action: Callable[[], T]) -> T:
        """Runs a blocking call. Each lane has its own threads, so a hung cloud delays no other."""
        if lane not in self._lanes:
            self._lanes[lane] = ThreadPoolExecutor(THREADS_PER_LANE, thread_name_prefix=lane)
        running = asyncio.get_running_loop().run_in_executor(self._lanes[lane], action)
        try:
            async with asyncio.timeout(CALL_DEADLINE_S):
                return await running
        except TimeoutError:
            raise OutcomeUnknown(f"{lane} did not answer within {CALL_DEADLINE_S} s.") from None


def _other_account(name: str, account: str) -> LoginFailed:
    return LoginFailed(
        f"The machine is in {name} account {account}, but the login opens another. "
        "Run any gpud command from a shell that is logged in to that account."
    )
