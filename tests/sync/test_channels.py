"""The agent on machines that are not quite as expected."""

import itertools
import random
from unittest.mock import Mock

import psutil
import pytest

from gpud.client import Client
from gpud.errors import GpudError
from gpud.remote.shell import START_MARK
from gpud.sync import channels
from gpud.sync.model import Options
from gpud.sync.runner import Sync
from gpud.vm.sync import wire
from gpud.vm.sync.entries import Broken
from tests.support.waiting import eventually
from tests.sync.servers import openssh
from tests.sync.trees import MIB, noise, write


@pytest.fixture
def server_folder(tmp_path):
    (tmp_path / "server").mkdir()
    return tmp_path / "server"


def test_a_server_with_few_sessions_and_a_chatty_login(bed, server_folder):
    files = {"large": noise(17 * MIB)}
    settings = 'MaxSessions 2\nForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"'
    with openssh(server_folder, settings=settings) as bed.machines["odd"]:
        bed.sync(bed.new(files=files), "odd:copy")
    assert (server_folder / "home/copy/large").read_bytes() == files["large"]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("echo not found >&2", "odd needs python3, 3.8 or later, on its PATH: not found"),
        (r"printf '\0gpud sync agent\0\377\377\377\377\0\0\0\0'; cat", "more than it was asked"),
    ],
)
def test_a_machine_without_a_working_agent(bed, server_folder, program, message):
    with openssh(server_folder) as bed.machines["odd"]:
        (server_folder / "bin/python3").unlink()
        write(server_folder, {"bin/python3": f"#!/bin/sh\n{program}\n".encode()})
        (server_folder / "bin/python3").chmod(0o755)
        with pytest.raises(GpudError, match=message):
            bed.sync("odd:data", bed.new())


def channel_that_receives(packets_for_each_call):
    def answer(_request):
        for packet in next(packets_for_each_call):
            channel.data_received(packet, None)

    channel = channels.Channel("odd", Mock(call_soon_threadsafe=lambda send, data: send(data)))
    channel.connection_made(Mock(write=answer))
    return channel


@pytest.mark.parametrize("seed", range(20))
def test_replies_are_whole_however_they_are_cut_into_packets(monkeypatch, seed):
    def cut(data):
        ends = sorted({0, len(data), *chance.choices(range(len(data)), k=seed * 4)})
        return [data[start:end] for start, end in itertools.pairwise(ends)]

    monkeypatch.setattr(channels, "LARGEST_CONTENTS", 40)  # a longer text outgrows its room
    chance, values = random.Random(seed), [["a", b"bytes", b""], None, ["x" * 99, noise(40)]]
    replies = [b"".join(wire.encode(value)) for value in values]
    replies[0] = b"Welcome\n" + START_MARK + wire.GREETING + replies[0]
    channel = channel_that_receives(map(cut, replies))
    assert [channel.call("", "top") for _ in values] == values


def test_bytes_beyond_a_reply_are_refused():
    packets = [START_MARK, wire.GREETING, *wire.encode([b"ab"])[:1], b"abc"]
    channel = channel_that_receives(iter([packets]))
    with pytest.raises(Broken, match="more than it was asked"):
        channel.call("", "top")


def test_another_host_key_is_refused(bed, server_folder):
    machine = bed.new("machine")
    with openssh(server_folder) as other:
        bed.machines["lab"]["host_keys"] = other["host_keys"]
    with pytest.raises(GpudError, match="lab cannot be reached: Host key is not trusted"):
        bed.sync(bed.new(files={"a": b""}), machine)


def test_a_sync_that_waits_leaves_no_program_on_the_machine(bed, server_folder, monkeypatch):
    def agents():
        processes = psutil.process_iter(["environ"])
        home = str(server_folder / "home")
        return [each for each in processes if (each.info["environ"] or {}).get("HOME") == home]

    monkeypatch.setattr(channels, "AGENT_IDLE_S", 0.1)
    source, client = bed.new(files={"a": b"1"}), Client(bed.command.home)
    with (
        openssh(server_folder) as bed.machines["odd"],
        Sync(source, "odd:copy", Options(), client, bed.listener) as sync,
    ):
        sync.run()
        eventually(lambda: not agents())
        write(source, {"b": b"2"})
        assert list(sync.run().copied) == ["b"]
