"""A VM that version 0.2.0 launched keeps that boot script, and with it that fail-safe, for good.

released/0.2.0.json holds that version's user data, and what its guard left on a contained VM.
Never rewrite it.
"""

import json
import time
from pathlib import Path

import msgspec
import pytest

from gpud.clouds.boot import POWER_OFF_COMMAND, stop_record_from_console
from gpud.remote.messages import AskHistory, History
from gpud.vm.common.host import STOP_ATTRIBUTE
from tests.support.waiting import eventually
from tests.vm.guard.contained import TOKEN

OLD = json.loads((Path(__file__).parent / "released/0.2.0.json").read_text())
LASTING = "var/lib/gpud"
OLD_FILES = OLD[f"/{LASTING}"]


def boot_as_released(vm):
    for name, text in OLD_FILES.items():
        vm.write(f"{LASTING}/{name}", text)
    history = OLD["history file"]
    ring = bytes.fromhex(history["start"]).ljust(history["size"], b"\0")
    (vm.root / LASTING / history["name"]).write_bytes(ring)
    vm.write("run/gpud/holds.json", OLD["holds.json"])
    (command,) = json.loads(OLD["user data"].split("\n", 1)[1])["bootcmd"]
    vm.run(command, check=True)


def test_the_old_fail_safe_runs_todays_guard_on_the_old_files(vm):
    boot_as_released(vm)
    vm.install()
    daemon = vm.attach()
    report = daemon.report()
    assert "gpud-failsafe.pyz serve" in " ".join(vm.guard_process().parent().cmdline())

    assert (report.instance, report.policy_revision, report.can_stop) == (TOKEN, 7, True)
    assert report.last_stop.reason == "you asked for it"
    assert (report.stop_kind, report.stops_in_s) == ("budget", pytest.approx(7200, abs=120))
    assert report.stop_reason == "the monthly budget of $200 is spent"
    held_until, _ = json.loads(OLD["holds.json"])
    assert report.hold_s == pytest.approx(held_until - time.monotonic(), abs=120)
    daemon.send(AskHistory(1, 0))
    minutes = json.loads(msgspec.json.encode(daemon.next(History).minutes))
    assert minutes[0] == OLD["history"][0]

    # The old script's own programs, and the old unit's last step, all run today's archive.
    assert "monthly budget" in vm.run(["gpud", "status"], text=True, check=True).stdout
    unit = (vm.root / "etc/systemd/system/gpud.service").read_text()
    (at_stop,) = (line for line in unit.splitlines() if line.endswith(" linger"))
    vm.run(["sh", "-c", "exec " + at_stop.removeprefix("ExecStop=-")], check=True, timeout=30)

    assert daemon.prepare_stop(idle=False, reason="a test", force=True).go
    assert vm.stop_line().reason.text == "a test" and not vm.is_off
    for command in (OLD["power-off command"], POWER_OFF_COMMAND):
        vm.run(["sh", "-c", command], check=True)
        eventually(lambda: vm.is_off)
        (vm.root / "run/poweroff.log").unlink()


def test_the_old_guards_last_words_are_read():
    for text in (OLD["console line"], OLD["guest attributes"][STOP_ATTRIBUTE]):
        said = stop_record_from_console(text, TOKEN)
        at = json.loads(text.removeprefix("gpud-farewell "))["at"]
        assert (said.at, said.reason.kind, said.reason.text) == (at, "asked", "you asked for it")
