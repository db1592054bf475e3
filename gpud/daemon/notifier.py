"""Tells the user of what needs them: on the desktop, by webhook and through their own command."""

import asyncio
import logging
import os
import shutil
import sys
from collections.abc import Callable, Sequence

from gpud.api import EventView
from gpud.settings import Settings

TIMEOUT_S = 60
MOST_AT_ONCE = 20

_NOTIFIED_KINDS = {
    *("alert", "budget", "failed", "finished", "hint"),
    *("preempted", "quota", "stopped", "warning"),
}
# The guard posts these kinds to the webhook itself, so they arrive with this computer off.
_GUARD_POSTS = {"preempted", "stopped", "warning"}
# This reuses the guard's webhook code, which times out by SIGALRM and so needs its own process.
_POST = (
    "import os; from gpud.vm.guard.webhook import post; "
    "post(*(os.environ[f'GPUD_{name}'] for name in ('WEBHOOK', 'MACHINE', 'KIND', 'TEXT')))"
)

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings
        self._sending: set[asyncio.Task[None]] = set()

    def tell(self, _machine: str | None, events: Sequence[EventView]) -> None:
        for event in events:
            if event["kind"] in _NOTIFIED_KINDS and len(self._sending) < MOST_AT_ONCE:
                task = asyncio.create_task(self._send(event))
                self._sending.add(task)
                task.add_done_callback(self._sending.discard)

    async def _send(self, event: EventView) -> None:
        notify, machine, message = self._settings().notify, event["machine"], event["message"]
        title = f"gpud: {machine}" if machine else "gpud"
        sending = []
        if notify.desktop and (command := _desktop_command(title, message)):
            sending.append(_run(command, {}))
        facts = {"GPUD_MACHINE": machine or "", "GPUD_KIND": event["kind"], "GPUD_TEXT": message}
        if notify.command:
            sending.append(_run(["sh", "-c", notify.command], facts))
        if notify.webhook and event["kind"] not in _GUARD_POSTS:
            facts = {**facts, "GPUD_WEBHOOK": notify.webhook}
            sending.append(_run([sys.executable, "-P", "-c", _POST], facts))
        for outcome in await asyncio.gather(*sending, return_exceptions=True):
            if isinstance(outcome, Exception):
                log.warning("a notification was not delivered: %r", outcome)


def _desktop_command(title: str, message: str) -> list[str] | None:
    if sys.platform == "darwin":
        script = "on run {heading, body}\ndisplay notification body with title heading\nend run"
        return ["osascript", "-e", script, title, message]
    import html  # notify-send reads its body as markup.

    program = shutil.which("notify-send")
    return [program, "--", title, html.escape(message, quote=False)] if program else None


async def _run(command: list[str], variables: dict[str, str]) -> None:
    null = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *command, env=os.environ | variables, stdin=null, stdout=null, stderr=null
    )
    try:
        async with asyncio.timeout(TIMEOUT_S):
            if status := await process.wait():
                raise OSError(f"{command[0]} ended with status {status}")
    except TimeoutError:
        process.kill()
        raise
