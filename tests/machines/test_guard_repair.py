from itertools import pairwise

import pytest

from gpud.errors import GpudError
from gpud.remote.link import LinkError
from tests.simulation.lab import HOUR, MINUTE
from tests.simulation.link import FakeLink


def test_a_dead_guard_is_installed_again_less_and_less_often(lab, monkeypatch):
    tried_at = []

    async def refuse(*_):
        tried_at.append(lab.loop.time())
        raise GpudError("sudo needs a password.")

    lab.up(idle="off")
    lab.daemon.adopter.run_there = refuse
    with monkeypatch.context() as broken:
        broken.setattr(FakeLink, "_news", lambda _: LinkError("no_guard", "it ended"))
        lab.wait(20 * MINUTE)
    pauses = [later - earlier for earlier, later in pairwise(tried_at)]
    assert pauses == pytest.approx([120, 240, 480], abs=10)
    lab.wait(HOUR)
    assert len(tried_at) == 4


def test_a_repair_is_told(lab, monkeypatch):
    async def succeed(*_):
        return ""

    lab.up(idle="off")
    lab.daemon.adopter.run_there = succeed
    monkeypatch.setattr(FakeLink, "_news", lambda _: LinkError("no_guard", "it ended"))
    lab.wait(MINUTE)
    assert sum("installed again" in each for each in lab.messages("guard")) == 1
