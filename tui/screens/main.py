"""The screen that draws the current view and turns keys into commands."""

import inspect
from functools import partial
from typing import Any

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input, Static

from gpud.util.wording import printable
from tui import styles
from tui.actions import BY_ID, Commands, command_bindings, key_of
from tui.dialogs.plans import LaunchDialog
from tui.fetch import Fetch
from tui.fleet import REFRESHED
from tui.notices import daemon_notices, warnings, welcome
from tui.paragraph import Paragraph
from tui.screens.palette import Palette
from tui.session import Session
from tui.subcommand import run_gpud
from tui.views.costs import CostsView
from tui.views.events import EventsView
from tui.views.images import ImagesView
from tui.views.jobs import JobsView
from tui.views.machines import MachinesView
from tui.views.offers import OffersView
from tui.views.quotas import QuotasView
from tui.views.view import View
from tui.widgets.bars import KeyBar, Tabs
from tui.widgets.demo_panel import DemoPanel, Story
from tui.widgets.details import Details
from tui.widgets.header import Header
from tui.widgets.lines import AutoHidePane
from tui.widgets.table import FilterInput, Table

MIN_WIDTH, MIN_HEIGHT = 50, 16
OVERVIEW_EVERY_S = 30
PROBLEM_EVERY_S = 3
_CHANGING_SCOPES = ("machine", "offer", "image", "job")
_WHILE_TYPING = ("view.back", "view.next_pane", "view.refresh", "app.theme")


class MainScreen(Screen[None]):
    BINDINGS = command_bindings()
    AUTO_FOCUS = ""

    def __init__(self, session: Session, story: Story | None) -> None:
        super().__init__()
        self._session = session
        self._fleet = session.fleet
        self._machines = MachinesView(session)
        self._views: dict[str, View[Any]] = {
            "machines": self._machines,
            "offers": OffersView(session),
            "quotas": QuotasView(session),
            "images": ImagesView(session),
            "costs": CostsView(session),
            "events": EventsView(session),
            "jobs": JobsView(session),
        }
        self.view: View[Any] = self._machines
        self._overview = Fetch(session, session.client.overview, after=("stopped", "budget"))
        self._notices = Fetch(session, session.client.notices, after=("alert",))
        self._header = Header(self._fleet)
        self._tabs = Tabs(self._views)
        self._warnings = AutoHidePane("warnings")
        self._notice = AutoHidePane("notice")
        self._table = Table(self.view.model)
        self._filter = FilterInput(self._table, "words to match; !word leaves out")
        self._filter_bar = Horizontal(Static("/"), self._filter, id="filter")
        self._details = Details("details")
        self._messages = AutoHidePane("messages")
        self._messages.border_title = f"{key_of('view.back')} dismisses"
        self._demo = DemoPanel(story, session.client.home) if story else None
        self._keys = KeyBar()
        self._query_shown = ""
        self._is_zoomed = self._is_table_long = False
        self._described: object = None

    def compose(self) -> ComposeResult:
        yield Static(f"gpud needs {MIN_WIDTH}×{MIN_HEIGHT} or more.", id="too-small")
        yield from (self._header, self._tabs, self._warnings)
        yield Vertical(self._filter_bar, self._notice, self._table, self._details, id="body")
        yield self._messages
        if self._demo:
            yield self._demo
        yield self._keys

    def on_mount(self) -> None:
        self.redraw()

    def on_unmount(self) -> None:
        self.view.leave()

    def on_resize(self) -> None:
        width, height = self.size
        self.set_class(width < MIN_WIDTH or height < MIN_HEIGHT, "-too-small")
        self.call_after_refresh(self.redraw)

    def on_table_moved(self) -> None:
        self._machines.pending_selection = None
        self._draw_selection()

    def on_input_changed(self) -> None:
        if self._filter.value != self._query_shown:
            self._query_shown = self._filter.value
            self.view.model.filter(self._filter.value)
            self.redraw()

    def show(self, name: str, machine: str | None = None) -> None:
        if machine:
            self._machines.model.filter("")
            self._machines.pending_selection = machine
        if self.view is not self._views[name]:
            self.view.leave()
        self.view, self._tabs.current, self._is_zoomed = self._views[name], name, False
        self.set_focus(self._table)

    def redraw(self) -> None:
        self._draw_header()
        notes = self.view.refresh()
        model = self._table.model = self.view.model
        shown, known = len(model.rows), len(model.all_rows)
        if self._needs_setup and not (known or isinstance(self.view, OffersView)):
            notes = welcome()
        elif known and not shown:
            notes.append(Paragraph(f"Nothing matches. {key_of('view.back')} clears the filter."))
        self._notice.show([*self._notice_lines(), *notes])
        self._tabs.count = f"{shown:,} of {known:,}" if known else ""
        self._tabs.redraw()
        if model.query != self._query_shown:
            self._filter.value = self._query_shown = model.query
        self._filter.can_focus = self._is_typing  # Otherwise Tab would enter the filter.
        self._filter_bar.display = self._is_typing or bool(model.query)
        self._table.is_stale = not self._fleet.is_live
        if not (self._is_zoomed and shown):
            self._table.redraw()
        unread = self._session.unread
        self._messages.show(Paragraph(it["message"], styles.event_style(it), "! ") for it in unread)
        self._draw_selection()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "command" or parameters[0] in self._commands()

    async def action_command(self, action_id: str | None) -> None:
        if command := self._commands().get(action_id or ""):
            changes_things = BY_ID[action_id or ""].scope in _CHANGING_SCOPES
            if self._demo and (changes_things or action_id == "view.new"):
                self._demo.take_over()
            if inspect.isawaitable(outcome := command()):
                await outcome
            if self.app.is_running:
                self.redraw()

    @property
    def _is_typing(self) -> bool:
        return isinstance(self.focused, Input)

    @property
    def _needs_setup(self) -> bool:
        overview = self._overview.value
        return self._fleet.is_live and overview is not None and not overview["clouds"]

    def _notice_lines(self) -> list[Paragraph]:
        notices = self._notices() or []
        self._notices.every_s = PROBLEM_EVERY_S if notices else OVERVIEW_EVERY_S
        paragraphs = daemon_notices(self._fleet, self._overview.value, notices)
        if self._overview.error and self._fleet.is_live:
            paragraphs.append(Paragraph(self._overview.error, styles.BAD))
        asking = self._session.pending
        return paragraphs + [Paragraph(f"Asking to {what}…", styles.CHANGING) for what in asking]

    def _draw_header(self) -> None:
        overview = self._header.overview = self._overview()
        clouds = overview["clouds"] if overview else []
        has_problem = any(cloud["account"] and cloud["problem"] for cloud in clouds)
        self._overview.every_s = PROBLEM_EVERY_S if has_problem else OVERVIEW_EVERY_S
        self._header.redraw()

    def _draw_selection(self) -> None:
        view, row, details = self.view, self.view.model.selected, self._details
        self._is_zoomed &= row is not None
        self._table.display = row is not None and not self._is_zoomed
        details.display = row is not None
        self._set_heights()
        if row is None:
            view.leave()
        else:
            details.follow(log := view.log(row))
            if (title := printable(view.title(row))) != self._described:
                self._described, details.border_title = title, Content(title)
                if log is None:
                    details.scroll_to(y=0, animate=False)
            details.show(view.details(row, details.size.height))
            if self.focused is None or not self.focused.display:
                self.set_focus(details if self._is_zoomed else self._table)
        self._warnings.show(warnings(self._fleet, self._machines.most_urgent()))
        self._keys.offered = self._commands()
        self._keys.redraw()

    def _set_heights(self) -> None:
        """Sets the heights directly, because changing a CSS class reapplies every style."""
        is_table_long = not (self.view.has_long_details or self._is_zoomed)
        if is_table_long != self._is_table_long:
            self._is_table_long = is_table_long
            table, details = self._table.styles, self._details.styles
            table.height, table.max_height = ("1fr", "100%") if is_table_long else ("auto", "45%")
            details.height, details.max_height = (8, "45%") if is_table_long else ("1fr", "100%")

    def _commands(self) -> Commands:
        app, model = self._session.app, self.view.model
        if self.has_class("-too-small"):
            return {"app.quit": app.exit}
        commands: Commands = {f"show.{name}": partial(self.show, name) for name in self._views}
        commands |= {
            "app.theme": app.action_toggle_dark,
            "app.help": partial(app.run_action, "help"),
            "app.quit": app.exit,
            "view.next_pane": self.focus_next,
            "view.refresh": self._refresh_all,
            "view.palette": self._open_palette,
        }
        if self._fleet.is_live:
            commands |= self._changes()
        if model.all_rows and not self._is_zoomed:
            commands["view.filter"] = self._begin_filter
            commands |= {"view.sort": model.sort_by_next, "view.reverse": model.reverse}
            if model.rows and not commands.keys() & {"offer.launch", "image.launch"}:
                commands["view.details"] = self._zoom
        if self._session.unread or self._is_zoomed or self._is_typing or model.query:
            commands["view.back"] = self._back
        if self._demo and self._demo.is_playing:
            commands["story.take_over"] = self._demo.take_over
        if self._is_typing:
            typing = {action: commands[action] for action in _WHILE_TYPING}
            return typing | {"view.keep_filter": partial(self.set_focus, None)}
        return commands

    def _changes(self) -> Commands:
        session = self._session
        commands = self.view.commands(self.view.model.selected)
        if self._needs_setup:
            commands["setup.init"] = partial(run_gpud, session, "init")
            commands["setup.sandbox"] = partial(run_gpud, session, "init", "--sandbox")
        else:
            commands["view.new"] = partial(session.open, LaunchDialog, {})
        if urgent := self._machines.most_urgent():
            commands["machine.hold"] = partial(self._machines.hold, urgent)
        return commands

    def _open_palette(self) -> object:
        machine = self._machines.model.selected if self.view is self._machines else None
        palette = Palette(self._commands(), machine.name if machine else None)
        return self.app.push_screen(palette, self.action_command)

    def _refresh_all(self) -> None:
        self._fleet.event_counts[REFRESHED] += 1
        if not self._fleet.is_live:
            self._session.feed.reconnect()

    def _begin_filter(self) -> None:
        self._filter_bar.display = self._filter.can_focus = True
        self.set_focus(self._filter)
        self._filter.action_end()

    def _zoom(self) -> None:
        self._is_zoomed = True
        self.set_focus(self._details)

    def _back(self) -> None:
        if self._session.unread and not self._is_typing:
            self._session.unread.clear()
        elif self._is_zoomed:
            self._is_zoomed = False
        else:
            self.view.model.filter("")
        self.set_focus(None)
