"""The socket's methods and their rules, as the features declare them."""

import re
from pathlib import Path

import pytest

from gpud import client, transport
from gpud.runtime.methods import always
from tests.simulation.lab import Lab


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("home"))
    yield {name: method.rules for name, method in lab.daemon.server()._methods.items()}
    lab.close()


def test_the_socket_has_just_the_methods_that_the_client_calls(rules):
    source = Path(client.__file__).read_text() + Path(transport.__file__).read_text()
    assert set(re.findall(r'_(?:call|call_if_running|stream)\(\s*"(\w+)"', source)) == {*rules}


def test_a_newer_client_can_still_inspect_and_stop_the_daemon(rules):
    assert {name for name in rules if rules[name].any_version} == {"daemon_status", "shutdown"}


def test_no_method_that_creates_is_read_only_or_skips_recovery(rules):
    for each in (each for each in rules.values() if each.creates):
        assert each.read_only is not always
        assert each.awaits_recovery == "always"
