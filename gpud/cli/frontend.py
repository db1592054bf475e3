"""Reaches the TUI through its entry point, as gpud must not import it."""

from collections.abc import Callable

from gpud.client import Client

# The demo's script, which runs beside the TUI. It is given a function that shows a caption, and
# that returns False once the user has taken over.
Story = Callable[[Callable[[str], bool]], None]


def run_tui(client: Client | None = None, story: Story | None = None) -> None:
    from importlib.metadata import distribution

    (entry_point,) = distribution("gpud").entry_points.select(group="gpud.frontends", name="tui")
    entry_point.load()(client, story)
