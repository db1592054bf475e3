"""Nothing that is given twice is dropped without a word."""

import click
import pytest

from gpud.cli.main import gpud


def single_options(command=gpud, words=()):
    for option in command.params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            yield words, max(option.opts, key=len)
    for name, inner in getattr(command, "commands", {}).items():
        yield from single_options(inner, (*words, name))


def test_every_option_that_takes_one_value_refuses_two_and_shows_neither(wire):
    options = list(single_options())
    assert (("pool", "create"), "--gpu") in options
    for words, flag in options:
        status, output = wire.command(*words, flag, "secret", f"{flag}=other")
        assert status == 2 and f"{flag} takes one value" in output, (words, flag)
        assert "secret" not in output


def test_the_same_value_twice_and_a_jobs_own_options_are_let_through(wire, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "project")
    ours = ["--gpu", "L4", "--gpu", "L4", "--env", "A=1", "--env", "A=1", "--dry-run"]
    status, output = wire.command("run", *ours, "--", "train", "--gpu", "0", "--gpu", "1")
    assert status == 0, output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --env A=1 --env A=2 -- true", "--env gives A two values"),
        ("run --data /etc/passwd->x --data /etc/group->x -- true", '"x" is taken'),
        ("set lab --budget 5 --unset budget", "--budget is both set and unset"),
        ("set lab --policy a --unset policy", "--policy is both set and unset"),
        ("set lab --pull off --pull results", "both off and on"),
        ("forward lab 8000 8000:9000", "Port 8000 of this computer is given twice"),
    ],
)
def test_two_values_for_one_thing_are_refused(wire, line, message):
    status, output = wire.command(*line.split())
    assert status == 2 and message in output, output


def test_the_lists_of_a_policy_add_up(lab, wire):
    lab.up()
    line = "--ignore cpu --ignore disk --stop-at 12:00 --stop-at 19:00 --pull a->/a --pull b->/b"
    status, output = wire.command("set", "lab", *line.split())
    assert status == 0, output
    policy = lab.daemon.reconciler.get("lab").machine.spec.policy
    assert (policy.ignore, policy.stop_at) == (("cpu", "disk"), ("12:00", "19:00"))
    assert policy.pull == ("a -> /a", "b -> /b")
