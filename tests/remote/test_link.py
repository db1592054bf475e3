"""The real link, against an SSH server whose guard behaves well or badly."""

import asyncio
import contextlib

import asyncssh
import msgspec
import pytest

from gpud.remote import link as link_module
from gpud.remote.bundle import guard_bundle
from gpud.remote.connection import Target
from gpud.remote.keys import usable_host_keys
from gpud.remote.link import GuardLink, LinkError
from gpud.remote.messages import Report, SetPolicy
from gpud.remote.shell import START_MARK
from gpud.settings import IdleWaits

HOST_KEY, OTHER_KEY, LOGIN_KEY = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(3))
REPORT = Report(
    instance="token",
    boot="1",
    policy_revision=1,
    activity="idle",
    reason="quiet",
    stops_in_s=60,
    can_stop=True,
    gpus=(),
)
REPORT_LINE = msgspec.json.encode(REPORT) + b"\n"


def public(key):
    return key.export_public_key().decode().strip()


@pytest.fixture
async def attach():
    """Serves `guard` over SSH, and gives a link to it with the queue of its news."""
    with contextlib.ExitStack() as stack:

        async def attach(guard, pinned=HOST_KEY, closes_at_first_news=False):
            def log_in(process):
                process.stdout.write(b'{"greeting": "from .bashrc"}' + START_MARK)
                return guard(process)

            server = await asyncssh.listen(
                "127.0.0.1",
                0,
                server_host_keys=[HOST_KEY],
                authorized_client_keys=asyncssh.import_authorized_keys(public(LOGIN_KEY)),
                process_factory=log_in,
                encoding=None,
            )
            stack.callback(server.close)
            target = Target(
                address="127.0.0.1",
                port=server.get_port(),
                user="ubuntu",
                host_keys=(public(pinned),),
                instance="token",
            )
            news = asyncio.Queue()

            def hear(item):
                news.put_nowait(item)
                if closes_at_first_news:
                    link.close()

            link = GuardLink(
                target,
                hear,
                key=LOGIN_KEY,
                handshakes=asyncio.Semaphore(1),
            )
            link.send_and_repeat(SetPolicy(IdleWaits().policy()))
            stack.callback(link.close)
            return link, news

        yield attach


def sends(output):
    async def guard(process):
        process.stdout.write(output)
        await process.wait_closed()

    return guard


async def test_a_closed_link_passes_on_no_report_that_was_already_on_its_way(attach):
    """The daemon would take it for the next instance's, and call that one ready."""
    _, news = await attach(sends(REPORT_LINE * 2), closes_at_first_news=True)
    assert await news.get() == REPORT
    assert news.empty()


async def test_a_missing_guard_is_installed_and_then_questioned(attach):
    installed = []

    async def guard(process):
        if "gpud-guard install" in process.command:
            installed.append(await process.stdin.read())
            return process.exit(0)
        if not installed:
            return process.exit(3)
        process.stdout.write(b"Welcome from .bashrc\n" + REPORT_LINE)
        assert b'"finished_s":600' in await process.stdin.readline()
        question = msgspec.json.decode(await process.stdin.readline())
        answer = {"type": "answer", "id": question["id"], "go": False, "reason": "training"}
        process.stdout.write(msgspec.json.encode(answer) + b"\n")
        return await process.wait_closed()

    link, news = await attach(guard)
    assert await news.get() == REPORT
    assert installed == [guard_bundle().data]
    assert (await link.prepare_stop(True, "idle", force=False)).reason == "training"


async def test_scenario_23_another_host_key_is_refused_before_anything_is_sent(attach):
    commands = []
    _, news = await attach(commands.append, pinned=OTHER_KEY)
    assert (await news.get()).kind == "wrong_key"
    assert commands == []


async def test_scenario_24_silence_is_noticed_and_the_link_comes_back(attach, monkeypatch):
    monkeypatch.setattr(link_module, "SILENCE_LIMIT_S", 1)
    link, news = await attach(sends(REPORT_LINE))
    assert await news.get() == REPORT
    assert await link.prepare_stop(True, "idle", force=False) is None
    assert await news.get() == LinkError("unreachable", "no answer in time")
    assert await news.get() == REPORT


@pytest.mark.parametrize(
    ("output", "detail"),
    [
        (b"x" * 100_000, "endless line"),
        (b'{"type": "report"}\n', "malformed"),
        (b'{"type": "report", "reason": "\xff"}\n', "malformed"),
        (b'{"x": ' + b"[" * 50_000 + b"\n", "malformed"),
        (REPORT_LINE.replace(b":60", b":-1"), "malformed"),
        (REPORT_LINE.replace(b"token", b"other"), "another instance"),
        (b"\n" * 100_000, "far more"),
    ],
    ids=lambda value: value[:14],
)
async def test_a_vm_that_talks_nonsense_is_cut_off(attach, output, detail):
    _, news = await attach(sends(output))
    trouble = await news.get()
    assert (trouble.kind, detail in trouble.detail) == ("no_guard", True)


def test_only_keys_get_from_a_console_into_known_hosts():
    lines = [f"{public(HOST_KEY)} root@vm", "ssh-ed25519 AAAA", "@cert-authority * x", ""]
    assert usable_host_keys(lines) == (public(HOST_KEY),)
