"""`gpud adopt` and `release`."""

import contextlib
import re
import sys
from typing import cast

import click

from gpud.api import AdoptOptions, Entrance
from gpud.cli.output import confirm, json_option, print_note, print_result, yes_option
from gpud.client import Client
from gpud.errors import GpudError, UsageError
from gpud.local.own_login import OwnLogin, fingerprint
from gpud.util.wording import printable

_BOX = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:\[(?P<ipv6>[0-9a-f:]+)\]|(?P<host>\w[\w.-]*))"
    r"(?::(?P<port>[1-9][0-9]{0,4}))?/?",
    re.ASCII | re.IGNORECASE,
)


# In --help: Your account 2, adopt: Put an existing VM, or any box, under watch and policy.
@click.command()
@click.argument("target", metavar="NAME_OR_ID|ssh://[USER@]HOST[:PORT]")
@click.option("--name", help="What to call it. Default: its own name.")
@click.option("--cloud", help="Look only in this cloud.")
@click.option("--region", help="Look only in this region.")
@click.option("--user", help="Its login, which needs sudo with no password.")
@click.option(
    "--key", type=click.Path(True, dir_okay=False), help="Your SSH key for it, used once."
)
@click.option("--fingerprint", "expected", metavar="SHA256:...", help="Of its host key.")
@click.option("--idle", metavar="DURATION|off", help="Stop after this long with nothing to do.")
@click.option("--stop-command", metavar="COMMAND", help="Run on an ssh:// box to stop it.")
@yes_option
@json_option
def adopt(
    target: str,
    key: str | None,
    expected: str | None,
    yes: bool,
    as_json: bool,
    **flags: str | None,
) -> None:
    """Put a running VM, or any box with SSH, under watch and policy.

    gpud never deletes it, and `gpud release` gives it back. A box is stopped only by its
    --stop-command.

    Example: gpud adopt i-0abc123 --name lab --idle 1h
    """
    given = {"target": target, **{k: v for k, v in flags.items() if v is not None}}
    options, own = cast(AdoptOptions, given), None
    if "://" in target:
        own = _resolve_box(options, key)
    client = Client()
    plan = client.plan_adoption(options)
    for line in plan["lines"]:
        click.echo(printable(line), err=as_json)
    if not yes:
        confirm("Adopt it?", "changing a VM")
    name = plan["options"]["name"]
    entrance = client.begin_adoption(plan["options"])
    try:
        machine = client.finish_adoption(name, _prepare_login(entrance, own, key, expected))
    except BaseException:
        with contextlib.suppress(GpudError):
            client.release(name, force=True)
            print_note("It was not adopted.")
        raise
    text = f"{name} is adopted, and {machine['idle']}. Log in with: gpud ssh {name}"
    print_result(as_json, machine, text)
    if machine["alert"]:
        print_note(f"! {machine['alert']}")


# In --help: Your account 3, release: Give an adopted machine back.
@click.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Even if it is off, so that its guard stays on it.")
@yes_option
@json_option
def release(name: str, force: bool, yes: bool, as_json: bool) -> None:
    """Give an adopted machine back: take off the guard, gpud's key and the tags.

    Example: gpud release lab
    """
    client = Client()
    if client.machine(name)["is_adopted"] and not yes:
        print_note(f"{name} and its files stay as they are, and it will no longer stop when idle.")
        confirm("Release it?", "releasing a machine")
    left = client.release(name, force)
    text = f"{name} is released. gpud no longer watches or stops it."
    print_result(as_json, {"name": name, "released": True, "left": left}, text)
    if not as_json:
        print_note(*(f"! {note}" for note in left))


def _resolve_box(options: AdoptOptions, key: str | None) -> OwnLogin:
    parts = _BOX.fullmatch(options["target"].strip())
    if parts is None or int(parts["port"] or 22) > 65535:
        raise UsageError("Give the box as ssh://[user@]host[:port].")
    if options.keys() & {"cloud", "region"}:
        raise UsageError("An ssh:// box has no --cloud or --region.")
    host, port = parts["host"] or parts["ipv6"], int(parts["port"] or 0) or None
    own = OwnLogin(host, port, options.get("user") or parts["user"], key, None)
    options["target"], options["user"] = host, own.user
    options["box"] = {"address": own.address, "port": own.port, "proxy_command": own.proxy_command}
    return own


def _prepare_login(
    entrance: Entrance, own: OwnLogin | None, key: str | None, expected: str | None
) -> list[str]:
    """Returns the VM's verified host keys, and adds gpud's key to it if the cloud cannot."""
    from gpud.remote.keys import add_key_command

    host_keys, needs_key = entrance["host_keys"], bool(own or key)
    if host_keys and not (needs_key or expected):
        return host_keys
    place = entrance["address"], entrance["port"], entrance["user"]
    own = own or OwnLogin(*place, key, entrance["proxy_command"])
    if expected:
        host_keys = _matching(host_keys or [*own.known_keys(), own.presented_key()], expected)
    host_keys = host_keys or own.known_keys() or _confirmed(own)
    if needs_key:
        own.run(host_keys, add_key_command(entrance["public_key"]))
    return host_keys


def _matching(host_keys: list[str], expected: str) -> list[str]:
    wanted = expected.strip().removeprefix("SHA256:").rstrip("=")
    if found := [each for each in host_keys if fingerprint(each) == f"SHA256:{wanted}"]:
        return found
    kind = host_keys[-1].split()[0]
    raise GpudError(f"Its {kind} host key is {fingerprint(host_keys[-1])}, and not the one given.")


def _confirmed(own: OwnLogin) -> list[str]:
    """Asks the user to confirm a host key that nothing vouches for. --yes does not skip this."""
    host_key = own.presented_key()
    kind = host_key.split()[0]
    doubt = (
        f"Nothing vouches for the host key of {own.address}: {kind} {fingerprint(host_key)}. "
        "On its console, `ssh-keygen -lf` on the files /etc/ssh/*.pub shows the true ones."
    )
    if not sys.stdin.isatty():
        raise UsageError(f"{doubt} Give that with --fingerprint.")
    print_note(doubt)
    confirm("Is that its key?", "trusting a host key")
    return [host_key]
