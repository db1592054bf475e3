import pytest

from gpud.vm.guard import notifier
from tests.vm.guard.contained import Vm
from tests.vm.guard.outside import Outside


@pytest.fixture
def vm(tmp_path):
    # A space, as in macOS's "Application Support", and too long for the path of a socket.
    root = tmp_path / ("a disk" + "-" * 100)
    root.mkdir()
    machine = Vm(root)
    yield machine
    machine.halt()
    log = root / "unit.log"
    assert "Traceback" not in (log.read_text() if log.exists() else "")


@pytest.fixture
def told(monkeypatch):
    """What a guard in this process writes to terminals."""
    texts = []
    monkeypatch.setattr(notifier, "broadcast", lambda _, text: texts.append(text))
    return texts


@pytest.fixture
def outside():
    with Outside() as server:
        yield server
