import gc

import pytest
from hypothesis import settings

from tests.support.homes import throwaway_gpud
from tests.support.loopback import stay_on_loopback

stay_on_loopback()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_SLOW_PLACES = (
    "tests/clouds/aws/",
    "tests/end_to_end/test_sandbox.py",
    "tests/simulation/test_job_walk.py",
    "tests/tui/test_sandbox.py",
)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`, and run by `make test-slow`")


def pytest_itemcollected(item):
    if item.nodeid.startswith(_SLOW_PLACES):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Keeps the garbage collector from repeatedly scanning the modules that are now imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def gpud(tmp_path):
    """Runs the real `gpud` command in a temporary home whose cloud is the sandbox."""
    with throwaway_gpud(tmp_path / "home") as command:
        yield command
