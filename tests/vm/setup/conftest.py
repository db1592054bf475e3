import pytest

from tests.clouds.sandbox.conftest import rig
from tests.vm.setup.machine import Machine

__all__ = ["rig"]


@pytest.fixture
def machine(rig):
    return Machine(rig)


@pytest.fixture
def plain(rig):
    """Launches a machine with no driver."""
    image = rig.cloud.find_image("sim-east", "ubuntu")
    return lambda instance_type="l4.small": Machine(rig, instance_type, image.id)
