"""The commands for jobs, against a client that plays back what a daemon would say."""

import io
import json
import os
import signal
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from gpud.cli import following, jobs, run
from gpud.cli.main import gpud as root
from gpud.errors import DaemonUnavailable, GpudError
from tests.cli.job_views import ended, job, pool, queued
from tests.support.homes import throwaway_gpud

GONE = DaemonUnavailable("The daemon went away.")
SECRET = "HUNTER2"


class Updates(nullcontext):
    def __iter__(self):
        return self.enter_result


class Playback:
    """`script` holds (job, log) pairs, and errors that break the stream once each."""

    def __init__(self):
        self.script = [(ended(), "")]
        self.known = {1: job()}
        self.plan = {"lines": ["It costs \x1b[2J$1/h."], "spends": True}
        self.options = None
        self.cancelled = []
        self.offsets = []
        self.while_submitting = lambda: None

    def plan_job(self, options):
        return self.plan

    def submit(self, options, plan):
        self.options = options
        self.while_submitting()
        return queued()

    def job(self, id):
        return self.known[id]

    def cancel_job(self, id):
        self.cancelled.append(id)
        self.known[id] = ended(id, state="cancelled")

    def pools(self):
        return [pool("tune")]

    def follow_job(self, id, offset, node, until_settled=True):
        self.offsets.append(offset)
        return Updates(self._updates(offset))

    def _updates(self, offset):
        size = sum(len(each[1]) for each in self.script if isinstance(each, tuple))
        offset, written = max(0, size + offset) if offset < 0 else offset, ""
        for step in self.script:
            if isinstance(step, BaseException):
                self.script.remove(step)
                raise step
            written += step[1]
            if len(written) >= offset:
                yield {"job": step[0], "log": written[offset:], "offset": len(written)}
                offset = len(written)


@pytest.fixture
def daemon(monkeypatch):
    playback = Playback()
    for module in ("run", "jobs", "pool"):
        monkeypatch.setattr(f"gpud.cli.{module}.Client", lambda: playback)
    monkeypatch.setattr(following, "RECONNECT_PAUSE_S", 0)
    return playback


def gpud(line, status=0):
    done = CliRunner().invoke(root, line, prog_name="gpud")
    if done.exception and not isinstance(done.exception, GpudError | SystemExit):
        raise done.exception
    error = done.exception if isinstance(done.exception, GpudError) else None
    assert (error.exit_status if error else done.exit_code) == status, done.output
    return SimpleNamespace(out=done.stdout, err=done.stderr + str(error or ""))


def test_standard_output_holds_the_log_alone_or_the_json(daemon):
    again = queued(reason="preempted, and waiting")
    daemon.script = [(queued(), ""), (job(), "a\n\x1b[3"), (again, ""), (ended(attempts=2), "1mb")]
    said = gpud("run --yes -- true")
    assert said.out == "a\nb"
    assert "\x1b" not in said.err and said.err.count("preempted, and waiting") == 1
    assert said.err.endswith("job-1 is removed.\nIt cost $0.42 over 2 attempts.\n")
    said = gpud("run --yes --json -- true")
    assert json.loads(said.out) == ended(attempts=2)
    assert "a\n" in said.err and "b\nJob 1 succeeded" in said.err
    assert gpud("run --yes --detach -- true").out == "1\n"
    assert json.loads(gpud("run --yes --detach --json -- true").out) == queued()


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"state": "failed", "exit_code": 7}, 7),
        ({"state": "failed", "exit_code": None}, 1),
        ({"state": "failed", "exit_code": 0}, 1),
        ({"is_output_missing": True}, 1),
        ({"state": "cancelled", "exit_code": 143}, 130),
    ],
)
def test_the_job_s_status_is_passed_on(daemon, changes, status):
    daemon.script = [(ended(**changes), "")]
    gpud("run --yes -- true", status)


def test_nothing_is_spent_unasked(daemon):
    assert "Add --yes" in gpud("run -- true", 2).err
    assert json.loads(gpud("run --dry-run --yes --json -- true").out) == daemon.plan
    assert "Add --yes" in gpud("pool rm tune", 2).err
    assert daemon.options is None
    daemon.plan["spends"] = False
    gpud("run --on lab -- true")


def test_options_reach_the_daemon_and_the_largest_bucket_counts_in_ranking(daemon, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.setattr(run, "data_place", lambda url: {"size_gb": len(url), "cloud": url[:2]})
    data = "--data 's3://a -> a-long-name' --data gs://larger --data a-long-local-folder"
    gpud(f"run -y --gpu L4 {data} --env TOKEN --env A=b=c --env E= --retries 0 -- x --rm -- y")
    assert daemon.options == {
        "command": ["x", "--rm", "--", "y"],
        "folder": os.getcwd(),
        "filters": {"gpu": "L4", "data": {"size_gb": 11, "cloud": "gs"}},
        "data": ["s3://a -> a-long-name", "gs://larger", "a-long-local-folder"],
        "env": {"TOKEN": SECRET, "A": "b=c", "E": ""},
        "retries": 0,
    }
    gpud(f"run -y --pool tune {data} -- x")
    assert "filters" not in daemon.options


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"--env {SECRET} -- true", "no $ before the name"),
        (f"--env A=1 --env 'a b={SECRET}' -- true", "--env number 2"),
        (f"--env TOKEN {SECRET} -- true", "belongs to no option"),
        ("--env NO_SUCH_THING -- true", "NO_SUCH_THING is not set"),
        ("python train.py --output x", "Put the command after --"),
        ("python train.py --epochs 3", "Put the command after --"),
        ("--", "Put the command after --"),
    ],
)
def test_a_mistake_is_named_and_no_value_is_shown(daemon, monkeypatch, arguments, message):
    monkeypatch.setenv("TOKEN", SECRET)
    said = gpud(f"run --yes {arguments}", 2)
    assert message in said.err and SECRET not in said.out + said.err
    assert daemon.options is None


def test_a_lost_daemon_costs_no_line_of_the_log_and_is_not_waited_for_forever(daemon):
    daemon.script = [(job(), "one\n"), GONE, (job(), "two\n"), GONE, (ended(), "three\n")]
    assert gpud("run --yes -- true").out == "one\ntwo\nthree\n"
    assert daemon.offsets == [0, 4, 8]
    daemon.script = [GONE] * (following.RECONNECTIONS + 1)
    assert "gpud logs 1 -f" in gpud("run --yes -- true", 1).err


@pytest.mark.parametrize(
    ("now", "cancelled", "message"),
    [
        (queued(), [1], "had not started, so it is cancelled"),
        (job(), [], "gpud cancel 1"),
        (job(state="queued", reason="preempted"), [], "gpud cancel 1"),
        (ended(is_settled=False), [], "has ended"),
    ],
)
def test_ctrl_c_cancels_only_a_job_that_has_never_started(daemon, now, cancelled, message):
    daemon.script, daemon.known[1] = [(queued(), ""), KeyboardInterrupt()], now
    assert message in gpud("run --yes -- true", 130).err
    assert daemon.cancelled == cancelled


def test_ctrl_c_while_the_folder_is_copied_leaves_no_job_behind(daemon):
    daemon.known[1] = queued()
    daemon.while_submitting = lambda: signal.raise_signal(signal.SIGINT)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        gpud("run --yes --detach -- true", 130)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert daemon.cancelled == [1]


def test_on_a_terminal_gpud_s_lines_neither_erase_the_log_nor_take_its_colour(monkeypatch):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", screen)
    steps = [(queued(), ""), (job(), "\x1b[31m10%"), (job(), "\r20%"), (job(reason="moving"), "")]
    updates = [{"job": view, "log": log} for view, log in steps]
    following.show_updates(updates, following.LogWriter(screen))
    before, _, after = screen.getvalue().partition("\x1b[31m10%\r20%\x1b[0m\n")
    assert "waiting for a machine ..." in before and after.endswith("moving\n")


@pytest.mark.parametrize("log", ["", "1", "1\n", "1\n\n" + "long" * 20 + "\n4\n5", "1\n22\n333\n"])
def test_a_tail_is_of_whole_lines_however_long(daemon, monkeypatch, log):
    monkeypatch.setattr(jobs, "FIRST_TAIL_BYTES", 4)
    daemon.script = [(ended(), log)]
    lines = log.splitlines(keepends=True)
    for count in range(7):
        wanted = "".join(lines[-count:]) if count else ""
        assert gpud(f"logs 1 --tail {count}").out == gpud(f"logs 1 -f -n {count}").out == wanted


def test_cancel_asks_only_where_work_would_be_lost_and_takes_the_queued_first(daemon):
    daemon.known = {1: job(1), 2: queued(2), 3: ended(3), 4: queued(4)}
    assert "Add --yes" in gpud("cancel 2 1", 2).err
    assert "not a job's number" in gpud("cancel 2 lab", 2).err
    assert gpud("cancel 4 3").out == "Job 4 is cancelled.\nJob 3 had already ended: succeeded.\n"
    said = gpud("cancel 1 2 2 --yes --json")
    assert [each["state"] for each in json.loads(said.out)] == ["cancelled"] * 2
    assert daemon.cancelled == [4, 2, 1]


def test_a_closed_pipe_leaves_the_job_running_and_its_id_is_completed(tmp_path):
    def completed(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return real(env={**real.environment, **words, "_GPUD_COMPLETE": "bash_complete"}).stdout

    (folder := tmp_path / "project").mkdir()
    with throwaway_gpud(tmp_path / "home") as real:
        real("pool", "create", "tune")
        arguments = "run", "--yes", "--pool", "tune", "--", "echo begun; sleep 100"
        with real.spawn(*arguments, cwd=folder) as process:
            process.stdout.close()
            assert process.stderr.read().endswith("or `gpud cancel 1`.\n")
            assert process.wait() == 141
        assert real.client.job(1)["ended_at"] is None
        assert completed("gpud cancel ") == completed("gpud logs ") == "plain,1\n"
        assert completed("gpud run --pool ") == completed("gpud pool rm ") == "plain,tune\n"
