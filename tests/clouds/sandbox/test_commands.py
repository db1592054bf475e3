import json

import pytest
from click.testing import CliRunner

from gpud.cli.sandbox import sandbox
from gpud.clouds.sandbox import controls
from gpud.errors import GpudError, UsageError


def gpud(rig, line):
    environment = {"GPUD_HOME": str(rig.home)}
    return CliRunner().invoke(sandbox, line, env=environment, catch_exceptions=False).stdout


def test_an_empty_sandbox(rig):
    assert json.loads(gpud(rig, "ls --json")) == []
    assert "no VMs" in gpud(rig, "ls")


def test_use_and_preemption_show_in_the_list(rig):
    vm = rig.cloud.launch(rig.spec())
    assert gpud(rig, "gpu lab 85%") == "GPU use on lab is now 85%.\n"
    assert "85%" in gpud(rig, "ls")
    [listed] = json.loads(gpud(rig, "ls --json"))
    expected = {"id": vm.id, "machine": "lab", "region": "sim-east", "state": "running"}
    assert expected.items() <= listed.items()
    (rig.root(vm) / "run/preemption-handled").touch()
    gpud(rig, "preempt lab")
    assert json.loads(gpud(rig, "ls --json"))[0]["state"] == "stopped"
    assert "preempted" in gpud(rig, "ls")
    with pytest.raises(GpudError, match='"gpud up lab" starts it'):
        gpud(rig, "gpu lab 10")


def test_an_on_demand_cpu_machine_has_no_gpu_and_is_never_preempted(rig):
    rig.up(rig.offer("cpu.small", "on-demand"))
    with pytest.raises(GpudError, match="no GPU"):
        gpud(rig, "gpu lab 10")
    with pytest.raises(GpudError, match="only spot"):
        gpud(rig, "preempt lab")


def test_capacity_is_set_by_region_or_zone(rig):
    gpud(rig, "capacity SIM-EAST OFF")
    gpud(rig, "capacity sim-west-b off")
    assert controls.full_places(rig.folder) == ["sim-east", "sim-west-b"]
    assert "Capacity is off in sim-west-b." in gpud(rig, "capacity sim-east on")


def test_a_quota_is_set_for_both_markets_of_a_region(rig):
    assert "sim-east is now 2" in gpud(rig, "quota SIM-EAST 2")
    assert [quota.limit for quota in rig.cloud.quotas.read_quotas("sim-east")] == [2, 2]


def test_capacity_knows_the_regions_of_a_catalog(rig):
    rig.home.mkdir()
    (rig.home / "config.toml").write_text('[clouds.sandbox]\ncatalog = "prices.csv"\n')
    (rig.home / "prices.csv").write_text(
        "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region\n"
        "g6.xlarge,L4,1,4,16,0.9,us-east-2\n"
    )
    gpud(rig, "capacity us-east-2 off")
    assert controls.full_places(rig.folder) == ["us-east-2"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("capacity sim-eats off", 'Did you mean "sim-east"'),
        ("capacity moon off", "Its regions: sim-east, sim-north, sim-west"),
        ("quota sim-east-a 1", 'Did you mean "sim-east"'),
        ("quota sim-east -1", "whole number"),
        ("quota sim-east 1.5", "whole number"),
        ("preempt labb", 'Did you mean "lab"'),
        ("gpu other 5", "gpud sandbox ls"),
        ("gpu lab 101", "from 0 to 100"),
        ("gpu lab -5", "from 0 to 100"),
        ("gpu lab 0.5", "whole number"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(shared, line, message):
    rig, vm = shared
    with pytest.raises(UsageError, match=message):
        gpud(rig, line)
    assert controls.full_places(rig.folder) == []
    assert (rig.view(vm).state, rig.view(vm).gpu_percent) == ("running", 0)
