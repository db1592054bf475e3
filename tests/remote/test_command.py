"""One command on a machine, for a script of the user's."""

import socket

import asyncssh
import pytest

from gpud.errors import GpudError
from gpud.remote import command


def test_a_machine_that_stays_silent_is_said_to_give_no_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "COMMAND_TIMEOUT_S", 0.05)
    asyncssh.generate_private_key("ssh-ed25519").write_private_key(tmp_path / "key")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        access = {
            "address": "127.0.0.1",
            "port": silent.getsockname()[1],
            "user": "ubuntu",
            "host_keys": [],
            "host_alias": "token",
            "proxy_command": None,
            "key_file": str(tmp_path / "key"),
        }
        with pytest.raises(GpudError, match=r"could not be run: no answer in time$"):
            command.run_command(access, "true")
