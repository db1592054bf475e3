"""The real OpenSSH client, given only the user's config with its one Include."""

import os
import shlex
import sys

from tests.support.needs import program
from tests.support.relay import RELAY
from tests.support.waiting import eventually

OWN = b"""\
# Ada's hosts, caf\xe9 included\r
User ada
ForwardAgent yes

Host lab  # the one under the desk
    HostName 127.0.0.9

Host *
    User everywhere
    StrictHostKeyChecking no
"""


def resolved(laptop, host):
    lines = laptop.in_background(laptop.ssh("-G", host)).stdout.splitlines()
    return dict(line.split(" ", 1) for line in lines)


def test_scenario_26_ten_restarts_leave_one_right_entry_and_the_users_own_hosts_unchanged(laptop):
    gpud = laptop.gpud
    laptop.ssh_config.write_bytes(OWN)
    before = resolved(laptop, "lab"), resolved(laptop, "other")
    assert "Add --yes" in gpud("ssh-config", status=2).stderr
    assert laptop.ssh_config.read_bytes() == OWN

    assert "ssh lab.gpud" in gpud("ssh-config", "--yes").stderr
    written = gpud.home.ssh_config.stat()
    ports = set()
    for _ in range(10):
        laptop.stop()
        laptop.start()
        ports.add(laptop.in_background(laptop.ssh("lab.gpud", "echo $SSH_CONNECTION")).stdout)
    assert len({each.split()[3] for each in ports}) > 1
    assert gpud.home.ssh_config.stat().st_mtime_ns == written.st_mtime_ns
    assert gpud.home.ssh_config.read_text().count("\nHost ") == 1
    ours = resolved(laptop, "lab.gpud")
    assert (ours["user"], ours["forwardagent"]) == ("ubuntu", "no")
    assert ours["stricthostkeychecking"] == "true"
    assert (resolved(laptop, "lab"), resolved(laptop, "other")) == before
    assert laptop.ssh_config.read_bytes().partition(b"\n")[2] == OWN
    assert len(laptop.alerts("its own")) == 1

    gpud("ssh-config", "--remove")
    assert laptop.ssh_config.read_bytes() == OWN


def test_a_host_that_the_user_adds_later_is_not_taken_for_the_machine(laptop):
    with laptop.ssh_config.open("a") as config:
        config.write("Host lab\n HostName 127.0.0.9\nMatch host lab.gpud\n Compression yes\n")
    assert "Connect again" in laptop.in_background(laptop.ssh("lab", "true"), status=255).stderr
    assert resolved(laptop, "lab")["hostname"] == "127.0.0.9"
    assert resolved(laptop, "lab.gpud")["compression"] == "yes"


def test_settings_for_all_hosts_that_suit_only_an_old_server_do_not_apply(laptop):
    with laptop.ssh_config.open("a") as config:
        config.write(
            "Host *\n HostKeyAlgorithms rsa-sha2-512\n PubkeyAcceptedKeyTypes ssh-rsa\n"
            " KexAlgorithms diffie-hellman-group1-sha1\n Ciphers 3des-cbc\n MACs hmac-md5\n"
            " ProxyJump gateway\n Port 2222\n PreferredAuthentications password\n"
        )
    assert laptop.in_background(laptop.ssh("lab", "echo in")).stdout == "in\n"


def test_a_login_name_that_is_out_of_date_is_named_as_the_cause(laptop):
    laptop.ssh_config.write_text(laptop.gpud.home.ssh_config.read_text().replace("ubuntu", "old"))
    said = laptop.in_background(laptop.ssh("lab.gpud", "true"), status=255).stderr
    assert "login name is now ubuntu" in said


def test_scp_and_git_work_directly_and_through_a_proxy(laptop):
    data, relay, uses = (laptop.folder / name for name in ("data", "relay.py", "uses"))
    data.write_bytes(os.urandom(1 << 20))
    scp = [program("scp"), "-F", str(laptop.ssh_config)]
    laptop.in_background([*scp, "data", "lab:data"])

    relay.write_text(RELAY)
    route = f"{sys.executable} {relay} %h %p {uses}"
    laptop.gpud.configure(f'{laptop.settings}proxy_command = "{route}"\n')
    eventually(lambda: laptop.gpud.machine() and uses.exists())  # the daemon's own connection
    laptop.in_background([*scp, "lab:data", "copy"])
    assert (laptop.folder / "copy").read_bytes() == data.read_bytes()
    assert len(uses.read_text().split()) >= 2

    git = [program("git"), "-c", f"core.sshCommand={shlex.join(laptop.ssh())}"]
    laptop.in_background(laptop.ssh("lab", "git init -q --bare project"))
    laptop.in_background([*git, "clone", "lab:project"])
    assert (laptop.folder / "project/.git").is_dir()


def test_only_a_person_at_a_terminal_wakes_it_and_each_stop_notifies_once(laptop):
    gpud = laptop.gpud
    laptop.stop()
    earlier = len(laptop.alerts("background"))
    assert "gpud up lab" in laptop.in_background(laptop.ssh("lab", "true"), status=255).stderr
    plain = shlex.join(laptop.ssh("lab", "true"))
    for command in (
        laptop.ssh("-T", "-D", "127.0.0.1:45871", "lab", "bash"),  # VS Code's hidden terminal
        ["bash", "-mc", f"{plain} & wait $!"],
        ["sh", "-c", f"stty -icanon; {plain}"],  # an editor that fills the terminal
    ):
        with laptop.in_terminal(command) as terminal:
            assert terminal.status() == 255
            assert "lab is stopped" in terminal.shown
    assert gpud.machine()["state"] == "stopped"
    assert len(laptop.alerts("background")) == earlier + 1
    notified = laptop.folder / "notified"
    eventually(lambda: notified.exists() and "To start it: gpud up lab" in notified.read_text())

    with laptop.in_terminal(
        laptop.ssh("-oConnectTimeout=10", "lab", "echo $((6 * 7))")
    ) as terminal:
        assert terminal.status() == 0
        terminal.expect(r"(?s)Waking lab: L4 in sandbox us-east-1 at \$0.3000/h.*\.\.\..*42")

    laptop.stop()
    laptop.in_background(laptop.ssh("lab", "true"), status=255)
    assert len(laptop.alerts("background")) == earlier + 2


def test_waking_keeps_to_the_budget_and_to_the_price_last_accepted(laptop):
    gpud = laptop.gpud
    laptop.stop()
    gpud.configure(f"{laptop.settings}[budget]\nmonth = 0\n")
    assert "monthly budget" in gpud("ssh", "lab", "true", status=1).stderr
    gpud.configure(laptop.settings)

    laptop.set_price(0.36)
    assert "$0.3600/h" in gpud("ssh", "lab", "true").stderr
    laptop.stop()
    laptop.set_price(0.42)  # within 25% of the last start, but not of the accepted 0.30
    assert "To accept that: gpud up lab" in gpud("ssh", "lab", "true", status=1).stderr
    for answer, status, state in (("n", 255, "stopped"), ("y", 0, "running")):
        with laptop.in_terminal(laptop.ssh("lab", "true")) as terminal:
            terminal.expect(r"now costs \$0.4200/h.*Start it\?")
            terminal.type(f"{answer}\n")
            assert (terminal.status(), gpud.machine()["state"]) == (status, state)


def test_ssh_wakes_a_parked_machine_and_trusts_only_its_new_host_key(laptop):
    gpud = laptop.gpud
    (old_key,) = gpud.client.access("lab")["host_keys"]
    laptop.stop()
    gpud.client.park("lab")
    gpud.wait_for("parked")
    with laptop.in_terminal(laptop.ssh("lab", "true")) as terminal:
        assert terminal.status() == 0, terminal.shown
    assert old_key not in gpud.home.known_hosts.read_text()

    gpud("rm", "lab", "--yes")
    assert "lab" not in gpud.home.ssh_config.read_text()
