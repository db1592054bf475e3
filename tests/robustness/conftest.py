import pytest

from tests.machines.conftest import lab  # noqa: F401
from tests.remote.test_link import attach  # noqa: F401
from tests.robustness.wire import Wire
from tests.vm.conftest import told, vm  # noqa: F401


@pytest.fixture
def wire(lab, monkeypatch):  # noqa: F811
    return Wire(lab, monkeypatch)
