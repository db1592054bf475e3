"""Draws the README's picture: `python -m tests.tui.picture docs/screen.svg`."""

import asyncio
import os
import re
import sys
import time
from pathlib import Path

from tests.tui.fakes import gpu
from tests.tui.showcase import reach, showcase
from tests.tui.viewer import opened

SIZE = 110, 27


def svg_of(app):
    """With the reader's own fonts, in place of one fetched from the web."""
    svg = re.sub(r"@font-face \{.*?\}", "", app.export_screenshot(simplify=True), flags=re.S)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    return svg.replace("Fira Code, monospace", "DejaVu Sans Mono, Menlo, monospace")


async def draw():
    client = showcase()
    async with opened(client, SIZE) as viewer:
        lab, notebook, _, sweep = client.machines.values()
        for use in (41, 66, 90, 72, 55, 83, 87):
            client.send(lab | {"gpus": [gpu(use)]}, notebook, sweep)
        await viewer.sees("████████ 98%")
        await reach(viewer, "machines")
        return svg_of(viewer.app)


if __name__ == "__main__":
    os.environ["TZ"] = "UTC"
    os.environ.pop("NO_COLOR", None)
    time.tzset()
    Path(sys.argv[1]).write_text(asyncio.run(draw()))
