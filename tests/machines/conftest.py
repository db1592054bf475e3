import logging
from contextlib import closing

import pytest

from tests.simulation.lab import Lab


@pytest.fixture
def lab(tmp_path, caplog):
    with closing(Lab(tmp_path)) as lab:
        yield lab
    # The reconciler survives its own faults, and the fake cloud's objections, by logging them.
    faults = [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]
    assert not faults, faults[0].exc_text
