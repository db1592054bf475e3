"""What a VM or a cloud says reaches the terminal, a spreadsheet and the SSH config as text."""

import csv
import re
import subprocess

import msgspec

from gpud.clouds.errors import Invalid
from gpud.clouds.interface import Finding, Image
from gpud.clouds.settings import RegionSettings
from gpud.remote.messages import GpuProcess, GpuReading
from gpud.remote.route import proxy_command
from tests.robustness.spoiling import HOSTILE
from tests.simulation.lab import HOUR, MINUTE
from tests.simulation.link import FakeLink
from tests.simulation.runner import FakeRunner

OUR_STYLES = re.compile(r"\x1b\[[01]m")


def shown(wire, command):
    """Its output, in which nothing can steer the terminal or begin a line of its own."""
    _, output = wire.command(*command.split())
    for line in OUR_STYLES.sub("", output).split("\n"):
        is_safe = line.isprintable() and not line.startswith("forged")
        assert is_safe, f"gpud {command}: {line!r}"
    return output


def assert_shown_as_text(wire, *commands):
    for command in commands:
        assert "EVIL" in shown(wire, command), command


def changing(owner, method, monkeypatch, **fields):
    usual = getattr(owner, method)

    def changed(*arguments):
        found = usual(*arguments)
        known = {k: v for k, v in fields.items() if k in found.__struct_fields__}
        return msgspec.structs.replace(found, **known)

    monkeypatch.setattr(owner, method, changed)


def test_what_a_guard_says(lab, wire, monkeypatch):
    gpu = GpuReading(HOSTILE, 90, 1, 24000, 1, (GpuProcess(1, HOSTILE, 1),), HOSTILE)
    texts = dict.fromkeys(["reason", "stop_reason", "alert", "gpu_error"], HOSTILE)
    changing(FakeLink, "_news", monkeypatch, **texts, gpus=(gpu,), activity="busy", is_warning=True)
    assert_shown_as_text(wire, "up lab --yes", "status", "why lab", "events", "stop lab")
    for command in ("status --json", "why lab --json", "events --json", "set lab --idle 5m"):
        shown(wire, command)
    lab.cloud.vm.scratch_short_gb = 5
    assert_shown_as_text(wire, "stop lab --yes")


def test_what_a_job_s_runner_says(lab, wire, monkeypatch):
    log = HOSTILE.replace("\r\n", "").encode()  # lines are a log's own
    changing(FakeRunner, "tend", monkeypatch, phase=HOSTILE, log=log, log_size=len(log))
    lab.submit(10, status=3, output="out")
    lab.runner.failing["pull"] = HOSTILE
    lab.wait(HOUR)
    assert_shown_as_text(wire, "jobs", "jobs 1", "logs 1", "logs 1 --json", "events")


def test_what_a_cloud_says_when_it_fails(lab, wire):
    lab.up("kept", idle="off")
    lab.cloud.run_checks = lambda *_: [
        Finding(topic="login", is_fine=False, detail=HOSTILE, fix=HOSTILE)
    ]
    calls = ("launch", "save_disk", "stop", "quotas", "unmanaged_vms")
    lab.cloud.failing = dict.fromkeys(calls, Invalid(HOSTILE))
    lab.run(lab.daemon.images.save_image("kept", "torch"))
    lab.create_pool(min=1)
    lab.wait(10 * MINUTE)
    assert_shown_as_text(wire, "up lab --yes", "quota", "doctor", "sweep", "pool ls")
    assert_shown_as_text(wire, "up other --image torch --yes")
    lab.ask("stop", "kept")
    lab.wait(10 * MINUTE)
    assert_shown_as_text(wire, "status", "why kept", "events")


def test_what_a_cloud_calls_things(lab, wire):
    lab.cloud.shapes = {
        "east-a": {"instance_type": HOSTILE, "source": HOSTILE, "risk_note": HOSTILE}
    }
    lab.cloud.unfit = {"east-b": HOSTILE}
    assert_shown_as_text(wire, "offers --parts", "up lab --dry-run", "up lab --yes", "why lab")
    assert_shown_as_text(wire, "pool create sweep --yes", "events")


def test_a_name_from_a_tag_is_no_formula_and_no_line_of_ssh_config(lab, wire):
    lab.cloud.copy_s = 0
    lab.up(idle="off")
    lab.run(lab.daemon.images.save_image("lab", "torch"))
    lab.wait(10 * MINUTE)
    lab.kill_daemon()
    for path in lab.home.folder.glob("state.db*"):
        path.unlink()

    def renamed(thing):
        tags = msgspec.structs.replace(thing.tags, machine_name=f"={HOSTILE}")
        return msgspec.structs.replace(thing, tags=tags)

    lab.cloud.things = {key: renamed(each) for key, each in lab.cloud.things.items()}
    lab.cloud.vm.spec = renamed(lab.cloud.vm.spec)
    lab.start_daemon()
    wire.reconnect()
    lab.wait(10 * MINUTE)

    assert len(lab.views()) == len(lab.images()) == 1
    for command in ("status", "image ls", "cost", "sweep", "recover", "events"):
        shown(wire, command)
    _, *rows = csv.reader(shown(wire, "cost --csv").splitlines())
    assert [bool(re.fullmatch("[a-z][a-z0-9 -]*", row[0])) for row in rows] == [True, True]
    assert "EVIL" not in lab.home.ssh_config.read_text()


def test_an_image_s_login_name_reaches_neither_the_ssh_config_nor_a_shell(lab, tmp_path):
    lab.cloud.stock["east", "ami-1"] = Image(id="ami-1", ready=True, size_gb=10, user=HOSTILE)
    lab.up(filters={"image": "ami-1"})
    lab.up("plain")
    config = lab.home.ssh_config.read_text()
    assert "Host plain" in config and "EVIL" not in config

    command = proxy_command(RegionSettings(proxy_command="printf %%s %r%h"), HOSTILE, 22, HOSTILE)
    assert subprocess.check_output(["sh", "-c", command], cwd=tmp_path).decode() == HOSTILE * 2
    assert not (tmp_path / "ran").exists()
