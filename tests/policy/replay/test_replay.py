"""`gpud idle replay`, from the file to what is printed."""

import gzip
import json
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner

from gpud.cli.idle import idle
from gpud.client import Client
from gpud.errors import GpudError, UsageError
from gpud.policy.replay.cells import parse_mib, parse_percent, parse_time
from tests.support.needs import reference_file

HEADER = "timestamp, utilization.gpu [%], memory.used [MiB]"
BUSY, EMPTY, HELD, UNREAD = (87, 9000), (0, 2), (0, 9000), ("[N/A]", 9000)
HOLE = None
MINUTE, HOUR = 60, 3600


def rows(*stretches, every_s=30):
    """Each stretch is its length in minutes, and then what each GPU reads."""
    lines, now = [], datetime(2027, 1, 31, 23, 50)
    for minutes, *gpus in stretches:
        for _ in range(minutes * 60 // every_s):
            for number, (use, memory) in enumerate(filter(None, gpus)):
                stamp = now + timedelta(milliseconds=4 * number)
                lines.append(f"{stamp:%Y/%m/%d %H:%M:%S.%f}"[:-3] + f", {use} %, {memory} MiB")
            now += timedelta(seconds=every_s)
    return lines


TWO_JOBS = rows((5, BUSY), (25, EMPTY), (5, BUSY), (15, EMPTY))
TWO_STOPS = [(15 * MINUTE, True), (45 * MINUTE, False)]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUD_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(idle, ["replay", *map(str, arguments)], catch_exceptions=False)


def write(lines):
    with open("gpu.csv", "w", encoding="utf-8", newline="") as file:
        file.write("\n".join(lines) + "\n")
    return "gpu.csv"


def stops(source, *options):
    found = json.loads(run(source, "--json", *options).stdout)
    return [(round(stop["at_s"]), stop["work_resumed"]) for stop in found]


def test_each_stop_comes_with_its_reason_what_followed_and_the_saving():
    log = write([HEADER, *TWO_JOBS])
    first, last = json.loads(run(log, "--json").stdout)
    assert first == {
        "at_s": 900,
        "reason": "idle for 10m: work has ended",
        "work_resumed": True,
        "resumed_at_s": 1800,
        "saved_s": 900,
    }
    assert (last["work_resumed"], last["saved_s"]) == (False, 270)
    assert "Stops: 2, of which 1 were followed by work. Hours saved: 0.33" in run(log).stdout


@pytest.mark.parametrize(
    ("after", "stop_at_s"),
    [
        pytest.param([HELD], 2 * HOUR + 300, id="memory held"),
        pytest.param([EMPTY, HELD, EMPTY], 2 * HOUR + 300, id="on one GPU of three"),
        pytest.param([UNREAD], 6 * HOUR + 300, id="unknown is not zero"),
        pytest.param([(85, 0)], 15 * MINUTE, id="an empty K80"),
        pytest.param([EMPTY, BUSY, EMPTY], None, id="one GPU of three works"),
    ],
)
def test_the_wait_is_the_one_that_the_guard_would_choose(after, stop_at_s):
    log = write([HEADER, *rows((5, BUSY), (400, *after))])
    assert stops(log) == ([(stop_at_s, False)] if stop_at_s else [])


def test_idle_and_named_policies_apply(home):
    log = write([HEADER, *TWO_JOBS])
    assert stops(log, "--idle", "20m") == [(25 * MINUTE, True)]
    assert stops(log, "--idle", "off") == []
    (home / "config.toml").write_text('[policies.strict]\ngpu_percent = 90\nholding = "3m"')
    assert stops(log, "--policy", "strict") == [(210, False)]


def test_a_hole_is_neither_idle_time_nor_a_saving():
    log = write(
        [HEADER, *rows((5, BUSY), (8, EMPTY), (60, HOLE), (12, EMPTY), (60, HOLE), (1, EMPTY))]
    )
    (stop,) = json.loads(run(log, "--json").stdout)
    assert (stop["at_s"], stop["saved_s"]) == (83 * MINUTE, 120)
    assert "not counted as idle: 2h1m" in run(log).stdout


def test_a_slow_log_is_not_all_holes():
    log = write([HEADER, *rows((10, BUSY, BUSY), (30, EMPTY, EMPTY), every_s=300)])
    assert stops(log) == [(20 * MINUTE, False)]


def reordered(line):
    return ",".join(["7", *reversed(line.split(", "))])


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param([reordered(line) for line in [HEADER, *TWO_JOBS]], id="another order"),
        pytest.param(
            [HEADER, *(x.replace(" %", "").replace(" MiB", "") for x in TWO_JOBS)], id="nounits"
        ),
        pytest.param(["\ufeff" + HEADER + "\r", *(f"{x}\r" for x in TWO_JOBS)], id="Windows"),
        pytest.param([x.replace(", ", ";") + ";" for x in [HEADER, *TWO_JOBS]], id="semicolons"),
        pytest.param(["Run of 2027-01-31", "", HEADER, *TWO_JOBS, ",,"], id="a title"),
        pytest.param([HEADER, *reversed(TWO_JOBS)], id="newest first"),
        pytest.param(
            [HEADER, *TWO_JOBS[:40], *map(reordered, [HEADER, *TWO_JOBS[40:]])], id="added to"
        ),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(lines):
    assert stops(write(lines)) == TWO_STOPS


def test_the_drivers_complaints_and_a_line_cut_short_are_left_out_and_mentioned():
    complaint = "Unable to determine the device handle for GPU 0000:0B:00.0: Unknown Error"
    log = write([HEADER, *TWO_JOBS[:3], complaint, *TWO_JOBS[3:], "2027/02/01 00:4"])
    assert stops(log) == TWO_STOPS
    assert "left out: 2, from line 5" in run(log).stderr


def test_a_log_with_no_header_needs_its_columns_named(home):
    (home / "gpu.csv.gz").write_bytes(gzip.compress("\n".join(TWO_JOBS).encode()))
    with pytest.raises(UsageError, match=r"no header.*--columns timestamp,"):
        run("gpu.csv.gz")
    assert stops("gpu.csv.gz", "--columns", "timestamp, utilization.gpu, memory.used") == TWO_STOPS
    for names in ("timestamp,utilization.gpu", "timestamp,utilization.gpu,a,b"):
        with pytest.raises(UsageError, match="line 1: it has 3 cells"):
            run("gpu.csv.gz", "--columns", names)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER], "holds no readings"),
        (["timestamp, utilization.memory [%]", "2027/01/31 10:00:00, 0 %"], "no utilization.gpu"),
        (["utilization.gpu [%], memory.used [MiB]", "0 %, 2 MiB"], "no timestamp column"),
        ([HEADER, "01/02/2027 10:00:00, 0 %, 2 MiB"], "line 2: .*year first"),
        ([HEADER, "2027/01/31 10:00:00, 2 MiB, 0 %"], "line 2: .*order of the columns"),
        (["x" * 100_000], "not CSV"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused_with_the_cause(lines, message):
    with pytest.raises(UsageError, match=message):
        run(write(lines))


def test_a_missing_file_is_named():
    with pytest.raises(UsageError, match=r"gone\.csv cannot be read: No such file"):
        run("gone.csv")


def test_cells_as_spreadsheets_write_them():
    assert {parse_mib(x) for x in ("20146", "20,146 MiB", "20.146", "20 146", "20146,0")} == {20146}
    assert [parse_percent(x) for x in ("0,5", "7%", "[Not Supported]", "")] == [0.5, 7, None, None]
    times = ["2027/1/2 8:00:00", "2027-01-02T09:00:00+01:00", "1798876800"]
    assert set(map(parse_time, times)) == {1798876800}


def test_a_real_log_with_no_header():
    log = reference_file("gpu_util/nvidia_smi_logs/plato_5s.csv.gz")
    found = stops(log, "--columns", "timestamp,utilization.gpu,a,memory.used,b,c,d")
    assert [(at_s // MINUTE, resumed) for at_s, resumed in found] == [(27, True), (145, False)]


def test_a_machines_history_is_replayed_with_the_waits_that_it_recorded(monkeypatch):
    waits = [None] * 5 + ["attended"] * 29 + [None] + ["holding"] * 100 + [None] + ["finished"] * 9
    minutes = [
        {"at": 1e9 + 60 * n, "seconds": 60, "busy_s": 0 if wait else 60, "wait": wait}
        for n, wait in enumerate(waits)
    ]
    monkeypatch.setattr(
        Client, "history", lambda _, name: {"lab": minutes}.get(name), raising=False
    )
    assert stops("lab") == []
    assert stops("lab", "--idle", "5m") == [(11 * MINUTE, True), (142 * MINUTE, False)]
    with pytest.raises(GpudError, match="new has no history yet"):
        run("new")
