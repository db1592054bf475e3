"""Input past a limit of docs/limits.md is refused with that limit, before a cloud hears of it."""

import pytest

from gpud.errors import UsageError
from gpud.images import rpc
from gpud.jobs.rpc import jobs, pools
from gpud.machines import up_request

COMMANDS = {
    f"up {'a' * 41}": "up to 40",
    "up new --gpu L4:17": "1 to 16",
    "up new --disk 16001": "1 to 16000",
    "up new --wait 8d": "7d at most",
    "up new --idle 366d": "365d",
    "set lab --disk 16001": "up to 16000",
    f"set lab --before-stop {'x' * 2001}": "2000 characters",
    f"set lab --stop-at {';'.join(['8:00'] * 21)}": "20 times",
    "set lab --keep-saves 101": "1 to 100",
    "set lab --hook-timeout 61m": "at most 3600s",
    "quota request --gpu L4 --machines 1001": "1000",
    f"pool create {'a' * 36}": "35 characters",
    "pool create big --max 201": "1 to 200",
    "run --nodes 65 -- true": "1 to 64",
    "run --nodes 2 --per-node 257 -- true": "1 to 256",
    "run --retries 101 -- true": "0 to 100",
    f"run {'--data . ' * 21}-- true": "20 times",
    f"run -- {'x' * 32_001}": "32 KB",
}
SPENDING = ("launch", "grow_disk", "save_disk", "request_quota")


@pytest.fixture
def refusal(lab, wire, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("project"))
    lab.up()

    def refusal(command):
        first, *rest = command.split()
        yes = ["--yes"] * (first not in ("hold", "events"))
        lab.cloud.calls.clear()
        status, output = wire.command(first, *(yes + rest if first == "run" else rest + yes))
        assert status in (1, 2) and set(SPENDING).isdisjoint(lab.cloud.calls), command[:60]
        return output

    return refusal


def test_a_value_past_its_limit(refusal):
    for command, limit in {**COMMANDS, "hold lab 31d": "30d", "events -n 10001": "10000"}.items():
        assert limit in refusal(command), command[:60]


@pytest.mark.parametrize(
    ("module", "limit", "command"),
    [
        (up_request, "MOST_MACHINES", "up new"),
        (rpc, "MOST_IMAGES", "image save lab torch"),
        (pools, "MOST_POOLS", "pool create new"),
        (jobs, "MOST_OPEN_JOBS", "run -- true"),
    ],
)
def test_one_more_than_gpud_keeps(refusal, monkeypatch, module, limit, command):
    monkeypatch.setattr(module, limit, 0)
    assert "at most 0" in refusal(command)


def test_a_file_past_its_limit(lab, refusal):
    with open("gpud.toml", "w") as preset:
        preset.write(f"region = {['east'] * 51}")
    assert "50 at most" in refusal("up")
    with open("gpud.toml", "w") as preset:
        preset.truncate(64_001)
    assert "over 64 KB" in refusal("up")
    lab.home.config.write_text("#" * 1_000_001)
    assert "over 1 MB" in refusal("up new --no-preset")


def test_a_request_past_its_limit(gpud):
    gpud("daemon", "start")
    for size in (256 * 1024, 20_000_000):
        with pytest.raises(UsageError, match="over 256 KiB"):
            gpud.client.status("x" * size)
