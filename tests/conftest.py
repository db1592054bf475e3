import fcntl
import gc
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.homes import throwaway_gpud
from tests.support.loopback import stay_on_loopback
from tests.support.memory import MEMORY

stay_on_loopback()
gc.set_threshold(20_000)  # The default would scan the SDKs' modules over and over as they load.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These start real daemons, servers or groups of processes, or repeat a long walk many times.
_SLOW_PLACES = (
    "tests/cli/test_commands.py",
    "tests/clouds/aws/",
    "tests/clouds/test_contract",
    "tests/daemon/test_process.py",
    "tests/end_to_end/",
    "tests/local/test_plain_ssh.py",
    "tests/local/test_sessions.py",
    "tests/simulation/",
    "tests/tui/test_sandbox.py",
    "tests/vm/guard/test_end_to_end.py",
    "tests/vm/guard/test_in_the_sandbox.py",
    "tests/vm/jobs/test_ending.py",
    "tests/vm/jobs/test_nodes.py",
)
# A sync, and a guard's account of a disk, treat a file system in memory differently.
_ON_DISK_PLACES = (
    "tests/end_to_end/",
    "tests/engines/",
    "tests/real_vm/",
    "tests/sync/",
    "tests/tui/test_sandbox.py",
    "tests/vm/",
)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`, and run by `make test-slow`")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Has the workers take turns at a module, so that one compiles it and the rest reuse that."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open() as module:
        fcntl.flock(module, fcntl.LOCK_EX)
        return (yield)


def pytest_itemcollected(item):
    if item.nodeid.startswith(_SLOW_PLACES) or "running_servers" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Keeps the garbage collector from repeatedly scanning the modules that are now imported."""
    gc.freeze()


def pytest_sessionfinish():
    """Spares each worker several full collections of the SDKs' objects on its way out."""
    gc.freeze()


@pytest.fixture
def tmp_path(request, tmp_path):
    """Is in memory wherever the file system makes no difference. A failed test's is kept."""
    if MEMORY is None or request.node.nodeid.startswith(_ON_DISK_PLACES):
        yield tmp_path
        return
    folder = Path(tempfile.mkdtemp(prefix=f"{tmp_path.name}-", dir=MEMORY))
    failures = request.session.testsfailed
    yield folder
    if request.session.testsfailed == failures:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def gpud(tmp_path):
    """Runs the real `gpud` command in a temporary home whose cloud is the sandbox."""
    with throwaway_gpud(tmp_path / "home") as command:
        yield command
