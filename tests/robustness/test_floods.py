"""Real VMs whose guards have been replaced by floods, beside one that behaves."""

import shlex
from pathlib import Path

import msgspec
import psutil
import pytest

from tests.remote.test_link import REPORT
from tests.robustness import audit
from tests.support.waiting import eventually

FLOODS = {
    "endless": "exec cat /dev/zero",
    "noise": "exec cat /dev/urandom",
    "errors": "exec yes >&2",
    "reports": "exec yes {report}",
    "quitter": "echo {report}",
}


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_floods_cost_little_memory_and_leave_the_other_machine_guarded(gpud):
    for name in ("lab", *FLOODS):
        gpud("up", name, "--yes")
    gpud("daemon", "stop")
    with audit.open_records(gpud.home) as records:
        query = "SELECT name, json_extract(record, '$.instance.tags.token') FROM machines"
        tokens = dict(records.execute(query))
    for vm in gpud.json("sandbox", "ls"):
        if flood := FLOODS.get(vm["machine"]):
            report = msgspec.structs.replace(REPORT, instance=tokens[vm["machine"]])
            script = flood.format(report=shlex.quote(msgspec.json.encode(report).decode()))
            Path(vm["root"], "usr/local/bin/gpud-guard").write_text(
                f'#!/bin/sh\necho >>"$HOME/calls"\n{script}\n'
            )

    def calls():
        return sorted(each.stat().st_size for each in gpud.sandbox.glob("*/root/home/*/calls"))

    daemon = psutil.Process(gpud.client.start_daemon()["pid"])
    eventually(lambda: gpud.machine()["guarded"] and len(calls()) == len(FLOODS))
    before, events = daemon.memory_info().rss, len(gpud.client.events(limit=1000))

    def has_borne_them():
        assert gpud.machine()["guarded"]
        return calls()[0] >= 12

    eventually(has_borne_them, 200, every_s=0.2)
    assert daemon.memory_info().rss - before < 30 * 2**20
    assert len(gpud.client.events(limit=1000)) - events < 30
    assert "unprotected" in eventually(lambda: gpud.machine("endless")["alert"])
    gpud("stop", "lab", "--yes")
    gpud("rm", "reports", "--yes")
