"""Every screen at both sizes. `GPUD_UPDATE_SNAPSHOTS=1` rewrites the files."""

import os
from pathlib import Path

import pytest

from tests.tui.fakes import FakeClient
from tests.tui.showcase import SCREENS, reach, showcase
from tests.tui.viewer import LARGE, SMALL, opened


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["80x24", "120x40"])
@pytest.mark.slow
async def test_each_screen_looks_as_it_did(size, in_utc):
    shots = {}
    async with opened(showcase(), size) as viewer:
        for name in SCREENS:
            await reach(viewer, name)
            shots[name] = viewer.lines()
            await viewer.press("escape", "1")
    new_user = FakeClient()
    new_user.summary["clouds"] = []
    async with opened(new_user, size, showing="No cloud is set up") as viewer:
        await viewer.settles()
        shots["welcome"] = viewer.lines()

    text = "".join(
        f"==== {name}\n" + "".join(f"{line.rstrip()}\n" for line in lines)
        for name, lines in shots.items()
    )
    path = Path(__file__).with_name("snapshots") / f"{size[0]}x{size[1]}.txt"
    if os.environ.get("GPUD_UPDATE_SNAPSHOTS"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")
