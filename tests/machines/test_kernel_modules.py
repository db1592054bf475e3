"""A cloud whose GPU image holds NVIDIA's open module, which cannot drive a V100."""

import pytest
from msgspec.structs import replace

from gpud.clouds.interface import Image
from gpud.errors import GpudError
from gpud.machines.boot_source import boot_source_of
from gpud.offers.compatibility import incompatibility


@pytest.fixture
def with_v100(lab):
    lab.cloud.shapes = {"east-b": {"gpu": "V100-16GB", "driver": "proprietary"}}
    return lab


def tracked_machine(lab):
    return lab.daemon.reconciler.named("lab").machine


def test_a_v100_gets_a_driver_installed(with_v100):
    with_v100.ask_up(filters={"gpu": "V100"})
    with_v100.wait_until(lambda: tracked_machine(with_v100).instance)
    assert tracked_machine(with_v100).launch.needs_driver


def test_a_disk_with_the_open_module_is_not_moved_to_a_v100(with_v100):
    with_v100.up(filters={"gpu": "L4"})
    with pytest.raises(GpudError, match="proprietary"):
        with_v100.run(with_v100.daemon.moves.plan_move("lab", {"filters": {"gpu": "V100"}}))


def test_a_disk_that_an_earlier_release_ran_on_a_v100_still_fits_one(with_v100):
    with_v100.up(filters={"gpu": "L4"})
    machine = tracked_machine(with_v100)
    machine.offer = replace(machine.offer, gpu="V100-16GB")
    boot_source = boot_source_of(with_v100.daemon.services, machine)
    assert boot_source.objection(replace(machine.offer, driver="proprietary")) is None


@pytest.mark.parametrize(("gpu", "fits"), [("T4", True), ("B200", False), ("RTX-PRO-6000", False)])
def test_the_proprietary_module_drives_all_but_the_newest(lab, gpu, fits):
    facts = Image(id="", ready=True, driver="proprietary")
    offer = replace(lab.cloud.offers("east")[0], gpu=gpu)
    assert (incompatibility(facts, offer, None, "its disk") is None) == fits
