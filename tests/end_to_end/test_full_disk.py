"""The real commands, when no file on this computer can be written."""

import json
import resource
import sys

import psutil
import pytest

from gpud.store.damage import is_sound

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limit")

NO_ROOM = (0, resource.RLIM_INFINITY)


def test_a_daemon_starts_on_a_full_disk_and_ends_billing_and_forgets_nothing(on_aws, monkeypatch):
    gpud = on_aws.gpud
    gpud("up", "lab", "--gpu", "L4", "--yes")
    gpud("daemon", "stop")

    spawn = gpud.spawn

    def spawn_with_no_room(*arguments, **options):
        command = spawn(*arguments, **options)
        psutil.Process(command.pid).rlimit(resource.RLIMIT_FSIZE, NO_ROOM)  # long before it writes
        return command

    with monkeypatch.context() as full:
        full.setattr(gpud, "spawn", spawn_with_no_room)
        assert gpud("ssh", "lab", "--", "echo here").stdout == "here\n"
        assert json.loads(gpud("stop", "lab", "--yes", "--json").stdout)["state"] == "stopped"
        assert "disk is full" in gpud("status").stderr
        gpud("rm", "lab", "--yes")
    assert on_aws.leftovers() == []

    daemon = psutil.Process(gpud.client.daemon_status()["pid"])
    daemon.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    gpud("daemon", "stop")
    assert is_sound(gpud.home.database)
    assert gpud.json("status") == []
    assert "asked to stop it" in [each["message"] for each in gpud.json("events")]
