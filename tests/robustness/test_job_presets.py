"""A project's gpud.toml chooses the machines of its jobs and pools too."""

import pytest

PRESET = """
gpu = "L4"
region = "west"
disk = 250
driver = "none"
budget = 20
preempt_signal = "USR1"
push = ["code -> project"]
idle = "45m"
"""


@pytest.fixture
def preset(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("project"))
    (folder / "gpud.toml").write_text(PRESET)
    return folder / "gpud.toml"


def record(lab, name):
    return lab.daemon.reconciler.get(name).machine


def said(wire, line, status=0):
    outcome, output = wire.command(*line.split())
    assert outcome == status, output
    return output


def assert_follows_the_preset(machine):
    assert (machine.spec.requirements.gpu, machine.spec.requirements.regions) == ("L4", ("west",))
    assert (machine.spec.free_disk_gb, machine.spec.wants_driver) == (250, False)
    policy = machine.spec.policy
    assert (policy.budget, policy.preempt_signal) == (20, "USR1")
    assert (policy.push, policy.finished_s) == ((), 120)


def test_a_jobs_machine_follows_it_and_the_plan_names_what_is_not_used(lab, wire, preset):
    plan = said(wire, "run --yes --detach -- true")
    assert "region = west" in plan and "as they are for `gpud up`: push, idle" in plan
    lab.wait_until(lambda: lab.cloud.vms)
    assert_follows_the_preset(record(lab, "job-1"))


def test_a_pools_machines_follow_it_and_the_same_command_finds_the_pool(lab, wire, preset):
    preset.write_text(f"{PRESET}max_price = 1.05")
    for flags in ("--gpu L4 --min 0", "--gpu L4", "--max 3"):
        said(wire, f"pool create sweep --yes {flags}")
    plan = said(wire, "run --pool sweep --yes --detach -- true")
    assert "as pool sweep exists already: gpu, region, disk" in plan
    lab.wait_until(lambda: lab.cloud.vms)
    assert_follows_the_preset(record(lab, "sweep-1"))
    assert record(lab, "sweep-1").spec.requirements.max_price == 1.05


def test_flags_win_and_it_can_be_left_out(wire, preset):
    assert "300 GB" in said(wire, "run --disk 300 --dry-run -- true")
    assert "gpud.toml" not in said(wire, "run --no-preset --dry-run -- true")


@pytest.mark.parametrize("line", ["run --dry-run -- true", "pool create sweep --dry-run"])
def test_it_is_trusted_no_more_than_for_up(lab, wire, preset, line):
    lab.configure('[defaults]\npolicy = "capped"\n[policies.capped]\nbudget = 50\n[policies.free]')
    for text, message in [
        ("budget = 51", "loosen budget"),
        ('policy = "free"', "loosen budget"),
        ('before_stop = "true"', "its machines are this computer"),
        ("max-price = 1\nmax_price = 2", "set twice"),
    ]:
        preset.write_text(text)
        assert message in said(wire, line, status=2)
    preset.write_text('gpu = "L4"\nmax_price = 100')
    assert "up to $1.1250/h" in said(wire, line)
