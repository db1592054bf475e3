"""Hands the terminal to a real `gpud` command, and takes it back afterwards."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

from textual.app import SuspendNotSupported

from gpud.util.wording import printable
from tui.fleet import REFRESHED
from tui.session import Session

CATCH_UP_S = 1.0


def run_gpud(session: Session, *arguments: str, pauses: bool = True) -> None:
    """Runs `gpud` in the terminal, then waits for Enter if `pauses` is set or it failed."""
    command = printable(shlex.join(["gpud", *arguments]))
    # The TUI must survive Ctrl-C. SIG_IGN would be inherited by the command; a handler is not.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with session.app.suspend():
            os.write(1, f"\n$ {command}\n".encode())
            if _run(session, arguments) or pauses:
                os.write(1, b"\nPress Enter to go back to gpud. ")
                os.read(0, 4096)
    except SuspendNotSupported:
        session.notify(f"This terminal cannot be handed over. In another, run: {command}")
    finally:
        signal.signal(signal.SIGINT, handler)
    session.fleet.event_counts[REFRESHED] += 1


def _run(session: Session, arguments: tuple[str, ...]) -> int:
    home = session.client.home
    environment = os.environ | ({"GPUD_HOME": str(home.folder)} if home.is_explicit else {})
    with subprocess.Popen([sys.executable, "-P", "-m", "gpud", *arguments], env=environment) as it:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return it.wait(CATCH_UP_S)
            session.feed.flush()  # Otherwise updates would pile up during a long shell session.
