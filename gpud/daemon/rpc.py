"""The socket methods that inspect and stop the daemon itself."""

import asyncio
import os

from gpud import __version__, api
from gpud.machines.services import Services
from gpud.runtime.methods import SocketMethod


class DaemonApi:
    def __init__(self, services: Services, is_done: asyncio.Event) -> None:
        self._services = services
        self._is_done = is_done
        self._started_at = services.clock()

    @SocketMethod(essential=True, awaits_recovery="exempt", any_version=True)
    async def daemon_status(self) -> api.DaemonStatus:
        return {
            "pid": os.getpid(),
            "version": __version__,
            "started_at": self._started_at,
            "log": str(self._services.home.log),
            "clouds": self._services.settings().clouds.enabled,
        }

    @SocketMethod(essential=True, awaits_recovery="exempt")
    async def daemon(self) -> api.DaemonStatus:
        """The status behind a version check, so that `daemon start` replaces an older daemon."""
        return await self.daemon_status()

    @SocketMethod(essential=True, awaits_recovery="exempt", any_version=True)
    async def shutdown(self) -> int:
        asyncio.get_running_loop().call_soon(self._is_done.set)
        return os.getpid()
