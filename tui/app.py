"""The Textual application, which keeps the fleet up to date and redraws the screens."""

import os
import sys
import time
from collections.abc import Callable

from textual.app import App

from gpud.client import Client
from tui.background import in_background
from tui.dialogs.dialog import Dialog
from tui.exit_summary import exit_summary
from tui.fleet import Fleet
from tui.screens.help import HelpScreen
from tui.screens.main import MainScreen
from tui.session import Session, ShowView
from tui.widgets.demo_panel import Story

TICK_S = 1.0


class GpudApp(App[None]):
    TITLE = "gpud"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self, client: Client, story: Story | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        # Textual turns NO_COLOR into greys unless it is told to use the terminal's own colours.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        if self.no_color:
            self.theme = "ansi-dark"
        self.fleet = Fleet(clock)
        self.session = Session(self, client, self.fleet)
        self._story = story
        self._warned: set[str] = set()
        self._was_disconnected = False

    def get_default_screen(self) -> MainScreen:
        self.main = MainScreen(self.session, self._story)
        return self.main

    def on_mount(self) -> None:
        self.run_worker(in_background(self.session.feed.follow))
        self.set_interval(TICK_S, self.on_redraw)

    def on_unmount(self) -> None:
        self.session.feed.close()
        self.session.feed.flush()

    def on_show_view(self, message: ShowView) -> None:
        self.main.show(message.view, message.machine)
        self.main.redraw()

    def on_redraw(self) -> None:
        self.session.feed.flush()
        self._announce()
        for screen in self.screen_stack:
            if isinstance(screen, MainScreen | Dialog) and screen.is_mounted and self.is_running:
                screen.redraw()

    def action_help(self) -> None:
        if isinstance(self.screen, HelpScreen):
            self.screen.action_cancel()
        else:
            self.push_screen(HelpScreen(self.main.view))

    def action_toggle_dark(self) -> None:
        if not self.no_color:
            super().action_toggle_dark()

    def _announce(self) -> None:
        fleet = self.fleet
        warned = {machine.name for machine in fleet.warned}
        if warned - self._warned:
            self.bell()
        if self._was_disconnected and fleet.is_live:
            self.session.notify("The daemon went away, and has been started again.", "warning")
        self._warned = warned
        self._was_disconnected = bool(
            fleet.connections and fleet.outage and not fleet.is_daemon_stopped
        )


def run(client: Client | None = None, story: Story | None = None) -> None:
    app = GpudApp(client or Client(), story)
    app.run()
    if story is None:  # The demo's machines end with it, so it needs no summary.
        for line in exit_summary(app.fleet, app.session.pending):
            print(line)
    if app.return_code:
        sys.exit(app.return_code)
