import pytest

from tests.machines.conftest import lab  # noqa: F401
from tests.recovery.computers import Computer
from tests.simulation.lab import SETTINGS


@pytest.fixture
def computer(lab, tmp_path):  # noqa: F811
    """Makes one. The lab gives only its cloud and its clock."""
    lab.kill_daemon()
    made = []

    def make(settings=SETTINGS):
        made.append(Computer(lab, tmp_path / f"computer-{len(made)}", settings))
        return made[-1]

    yield make
    for each in made:
        each.shut_down()
    lab.start_daemon()  # its end takes every task that is left


@pytest.fixture
def laptop(computer):
    return computer()


@pytest.fixture
def cloud(lab):  # noqa: F811
    return lab.cloud
