"""Every key of the TUI. The bindings, the key bar, the help and the palette are made from it."""

from collections.abc import Callable
from typing import NamedTuple

from textual.binding import Binding, BindingType

Commands = dict[str, Callable[[], object]]  # Maps the id of each available action to its code.


class Action(NamedTuple):
    id: str  # Keymaps refer to this id, so it must not change. Its first part is the scope.
    keys: str
    shown_as: str
    help: str
    label: str = ""  # The key bar shows this label. Earlier actions get room there first.
    handler: str = ""  # This Textual action runs when the screen has no command for the id.

    @property
    def scope(self) -> str:
        return self.id.partition(".")[0]


SCOPE_TITLES = {
    "machine": "Machines",
    "offer": "Offers",
    "quota": "Quotas",
    "image": "Images",
    "cost": "Costs",
    "job": "Jobs",
    "setup": "With no cloud set up",
    "story": "Demo",
    "view": "In every view",
    "show": "Views",
    "list": "Moving",
    "dialog": "Dialogs",
    "app": "Anywhere",
}

# fmt: off
ACTIONS = (
    Action("story.take_over", "t", "t", "End the story and take over", "Take over"),
    Action("view.back", "escape", "esc",
           "Dismiss the messages, go back, or clear the filter", "Back"),
    Action("setup.init", "w", "w", "Find your cloud logins (gpud init)", "Set up"),
    Action("setup.sandbox", "b", "b", "Use the free sandbox (gpud init --sandbox)", "Sandbox"),
    Action("machine.start", "u", "u", "Start it, after seeing the price (gpud up)", "Start"),
    Action("machine.stop", "s", "s", "Stop it and keep its disk (gpud stop)", "Stop"),
    Action("machine.hold", "h", "h", "Hold it up for an hour more (gpud hold)", "Hold"),
    Action("machine.release", "H", "H", "End its hold (gpud hold NAME off)", "Release"),
    Action("machine.shell", "x", "x", "Open a shell on it (gpud ssh)", "Shell"),
    Action("offer.launch", "enter", "enter", "Launch a machine like this (gpud up)", "Launch"),
    Action("offer.ask_quota", "a", "a", "Ask for its quota (gpud quota request)", "Quota"),
    Action("quota.ask", "a", "a", "Ask for more quota (gpud quota request)", "Ask for more"),
    Action("image.launch", "enter", "enter",
           "Launch a machine from it (gpud up --image)", "Launch"),
    Action("image.remove", "d", "d", "Delete the image (gpud image rm)", "Delete"),
    Action("cost.group", "v", "v", "By machine, day or cloud (gpud cost --by)", "Group"),
    Action("job.cancel", "c", "c", "End it, or take it off the queue (gpud cancel)", "Cancel"),
    Action("job.whole_log", "L", "L", "Print its whole log (gpud logs)", "Whole log"),
    Action("job.next_node", "v", "v", "The next node's log (gpud logs --node)", "Node"),
    Action("machine.jupyter", "J", "J", "Open Jupyter on it (gpud jupyter)", "Jupyter"),
    Action("machine.sync", "y", "y", "Sync files to or from it (gpud sync)", "Sync"),
    Action("machine.save_image", "i", "i", "Save its disk as an image (gpud image save)", "Image"),
    Action("machine.move", "m", "m", "Move it to another GPU or region (gpud move)", "Move"),
    Action("machine.remove", "d", "d", "Delete it and its disk (gpud rm)", "Delete"),
    Action("machine.drop_old_disks", "D", "D",
           "Delete the disk kept after a move (gpud rm --old-disk)"),
    Action("view.filter", "slash", "/", "Filter: every word must match, and no !word", "Filter"),
    Action("view.keep_filter", "enter", "enter", "Keep the filter, and go to its rows", "Done"),
    Action("view.sort", "o", "o", "Sort by the next column", "Sort"),
    Action("view.new", "n", "n", "Launch a new machine (gpud up)", "New"),
    Action("view.details", "enter", "enter", "Give the details the whole screen", "Details"),
    Action("view.reverse", "O", "O", "Reverse the order"),
    Action("view.next_pane", "tab", "tab", "Go to the next pane"),
    Action("view.refresh", "ctrl+r", "ctrl+r", "Read it all again; start the daemon if none runs"),
    Action("view.palette", "colon", ":", "Find a command by name", "More"),
    Action("show.machines", "1", "1", "Machines (gpud status)"),
    Action("show.offers", "2", "2", "Offers (gpud offers)"),
    Action("show.quotas", "3", "3", "Quotas (gpud quota)"),
    Action("show.images", "4", "4", "Images (gpud image ls)"),
    Action("show.costs", "5", "5", "Costs (gpud cost)"),
    Action("show.events", "6", "6", "Events (gpud events)"),
    Action("show.jobs", "7", "7", "Jobs and pools (gpud jobs, gpud pool ls)"),
    Action("list.up", "up,k", "↑ k", "Up", handler="move(-1)"),
    Action("list.down", "down,j", "↓ j", "Down", handler="move(1)"),
    Action("list.page_up", "pageup", "pgup", "A page up", handler="page(-1)"),
    Action("list.page_down", "pagedown", "pgdn", "A page down", handler="page(1)"),
    Action("list.first", "home,g", "home g", "To the top", handler="jump(-1)"),
    Action("list.last", "end,G", "end G", "To the bottom", handler="jump(1)"),
    # No letter confirms, or "rsync" typed into the wrong window would stop a machine.
    Action("dialog.cancel", "escape", "esc", "Close, and change nothing", handler="cancel"),
    Action("dialog.next", "tab", "tab",
           "The next field or button; enter presses a button", handler="app.focus_next"),
    Action("dialog.previous", "shift+tab", "shift+tab",
           "The one before", handler="app.focus_previous"),
    Action("dialog.right", "right,down", "→ ↓", "The next, too", handler="app.focus_next"),
    Action("dialog.left", "left,up", "← ↑", "The one before, too", handler="app.focus_previous"),
    Action("app.theme", "ctrl+t", "ctrl+t", "Light or dark", handler="app.toggle_dark"),
    Action("app.help", "question_mark", "?", "Help", "Help", "app.help"),
    Action("app.quit", "q,ctrl+c", "q", "Quit; machines carry on", "Quit", "app.quit"),
)
# fmt: on
BY_ID = {action.id: action for action in ACTIONS}


def bindings(*scopes: str) -> list[BindingType]:
    """Builds the bindings of those scopes.

    Tab has priority, because text typed straight after it would otherwise land in the previous
    field.
    """
    return [
        Binding(action.keys, action.handler, id=action.id, priority=action.keys.endswith("tab"))
        for action in ACTIONS
        if action.scope in scopes
    ]


def command_bindings() -> list[BindingType]:
    """Builds the main screen's bindings. Priority makes each finish before the next key is read."""
    return [
        Binding(action.keys, f"command('{action.id}')", id=action.id, priority=True)
        for action in ACTIONS
        if action.scope not in ("list", "dialog")
    ]


def key_of(action_id: str) -> str:
    return BY_ID[action_id].shown_as
