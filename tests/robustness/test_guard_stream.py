"""A VM may send anything. What gets past the link must not trouble the daemon."""

import asyncio
import json
from unittest.mock import Mock

import asyncssh
import msgspec
import pytest

from gpud.remote.job_messages import JobReport
from gpud.remote.link import GuardLink
from gpud.remote.messages import Answer, GpuProcess, GpuReading, History, LastStop, Minute, Progress
from gpud.remote.shell import START_MARK, own_command
from gpud.remote.stream import BrokenStream, LineSession
from tests.remote.test_link import REPORT, REPORT_LINE, sends
from tests.robustness.spoiling import outcomes, spoilt_json
from tests.simulation.lab import HOUR
from tests.simulation.link import FakeLink

FULL_REPORT = msgspec.structs.replace(
    REPORT,
    gpus=(GpuReading("L4", 90, 100, 24000, 70, (GpuProcess(7, "train.py", 100),), "580.65"),),
    gpu_error="N/A",
    alert="look",
    earlier_instances=("other",),
    last_stop=LastStop(5, "idle"),
    stop_reason="idle for 10m",
    is_warning=True,
    hold_s=5,
    scratch_short_gb=1,
)
JOB_REPORT = JobReport(id=1, state="running", attempts=1, ran_s=5, log=b"step\n", log_size=5)


def admitted(lab, message):
    """What the real link passes on of that message's spoilt forms, each once."""
    passed = asyncio.Queue()

    async def receive():
        target = Mock(instance=REPORT.instance)
        link = GuardLink(target, passed.put_nowait, key=None, handshakes=None)
        link.close()  # before it has dialled
        link._on_event = passed.put_nowait
        link._questions, link._silence = {1: passed}, Mock(expired=lambda: False)
        outcomes(link._receive, spoilt_json(json.loads(msgspec.json.encode(message))), BrokenStream)

    lab.run(receive())
    return list(dict.fromkeys(passed.get_nowait() for _ in range(passed.qsize())))


@pytest.fixture
def neighbour(lab):
    """At work throughout, and never disturbed."""
    lab.up("neighbour")
    vm = lab.cloud.vm
    lab.cloud.work(vm)
    yield vm
    view = lab.view("neighbour")
    assert (view["activity"], view["alert"], vm.state, vm.boots) == ("busy", None, "running", 1)


@pytest.mark.parametrize("message", [Answer(1, True, "go"), Progress(1, "saving")])
def test_an_answer_is_bounded_or_breaks_the_stream(lab, message):
    assert all(len(msgspec.json.encode(each)) < 3100 for each in admitted(lab, message))


def test_no_report_troubles_the_daemon_or_another_machine(lab, neighbour):
    lab.up(idle="off")
    link = lab.daemon.reconciler.get("lab").link
    link.close()
    reports = admitted(lab, FULL_REPORT)
    assert len(reports) > 50
    for report in reports:
        lab.loop.call_soon(link._on_event, report)
        lab.wait(0.2)
        json.dumps([lab.view(), lab.ask("why")], allow_nan=False)
    assert len(lab.messages()) < 30


def test_no_history_troubles_the_ledger(lab, neighbour):
    lab.up(idle="off")
    lab.wait(HOUR)
    machine, ledger = lab.daemon.reconciler.get("lab").machine, lab.daemon.history.ledger
    pages = admitted(lab, History(1, (Minute(0, 60, 30, "finished", 50, 1, 100, 5),)))
    for page in pages:
        ledger.add_history(machine, page.minutes)
        lab.wait(1)
        fresh = [msgspec.structs.replace(each, at=lab.loop.wall()) for each in page.minutes]
        assert ledger.add_history(machine, fresh) == bool(fresh)
    json.dumps(lab.run(lab.daemon.costs.history("lab")), allow_nan=False)
    for row in lab.run(lab.daemon.costs.cost())["rows"]:
        assert 0 <= row["idle"] <= row["compute"] < 2


def test_no_job_report_troubles_the_daemon(lab, neighbour, monkeypatch):
    lab.submit(HOUR)
    lab.wait_until(lambda: lab.job()["state"] == "running")
    reports = sorted(admitted(lab, JOB_REPORT), key=lambda each: each.attempts)
    assert len(reports) > 10

    async def ask_job(*_):
        await asyncio.sleep(0.1)
        return reports.pop(0) if reports else JobReport(id=1, state="cancelled", attempts=10**6)

    monkeypatch.setattr(FakeLink, "ask_job", ask_job)
    json.dumps(lab.settled(), allow_nan=False)
    assert not reports


async def test_a_vm_that_breaks_off_after_each_report_is_called_less_and_less(attach):
    """Each break costs a handshake, and a listing from the cloud that all machines share."""
    link, news = await attach(sends(REPORT_LINE + b"{\n"))
    pauses = []
    for _ in range(3):
        assert (await news.get(), (await news.get()).kind) == (REPORT, "no_guard")
        pauses.append(link._retry_s)
    assert pauses[0] < pauses[1] < pauses[2]


@pytest.mark.parametrize("stream", [None, asyncssh.EXTENDED_DATA_STDERR])
async def test_a_flood_of_tiny_packets_is_cut_off(stream, monkeypatch):
    monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: 0)
    session = LineSession(print)
    session.data_received(START_MARK, stream)
    for _ in range(5000):
        session.data_received(b"x", stream)
    session.connection_lost(None)
    with pytest.raises(BrokenStream, match="far more"):
        await session.ended()


async def test_a_command_s_output_is_not_kept_without_end(attach, monkeypatch):
    """It stays under the limits of a second, as a patient VM would."""
    monkeypatch.setattr(LineSession, "_count", lambda *_: None)

    async def guard(process):
        if process.command == own_command("talk"):
            process.stdout.write((b"x" * 9999 + b"\n") * 200)
            return process.exit(0)
        return await sends(REPORT_LINE)(process)

    link, news = await attach(guard)
    await news.get()
    assert await link.run("talk") is None
    assert news.empty()
