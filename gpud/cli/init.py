"""`gpud init`."""

import os
import sys
from collections.abc import Callable
from typing import TypeVar

import click

from gpud.cli.options import amount
from gpud.cli.output import json_option, print_json, print_note, yes_option
from gpud.cli.recover import show_recovered
from gpud.cli.ssh_config import include_question
from gpud.client import Client
from gpud.errors import GpudError
from gpud.home import Home
from gpud.local.own_ssh_config import OwnSshConfig
from gpud.providers import providers
from gpud.util.logins import login_variables

REGIONS_AT_ONCE = 16

T = TypeVar("T")


# In --help: Getting started 2, init
@click.command()
@click.option("--sandbox", is_flag=True, help="Set up the built-in sandbox, and no real cloud.")
@click.option("--owner", metavar="TAG", help="The tag on all that gpud creates, new or in use.")
@click.option("--budget", type=amount, metavar="DOLLARS", help="The most to spend in a month.")
@click.option("--webhook", metavar="URL", help="Where warnings go, such as a Slack webhook.")
@yes_option
@json_option
def init(
    sandbox: bool,
    owner: str | None,
    budget: float | None,
    webhook: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Find your cloud logins and write the settings.

    Existing settings are kept; a newly found cloud is added to them.

    Example: gpud init
    """
    from gpud.settings.reading import load_settings, parse_settings
    from gpud.settings.text import example_settings, with_cloud, with_owner, with_setting
    from gpud.store.identity import Identity
    from gpud.util.files import write_atomically
    from gpud.util.owners import unique_owner

    home, can_ask = Home(), not yes and sys.stdin.isatty()
    settings = load_settings(home.config)
    if owner and settings.owner not in ("", owner):
        raise GpudError(
            f'The owner is already "{settings.owner}". Edit {home.config} to change it.'
        )
    clouds = ["sandbox"] if sandbox else _clouds_with_logins(home)
    if not clouds and not settings.clouds.enabled:
        question = "Use the free sandbox meanwhile?"
        if not (yes or (can_ask and click.confirm(question, True, err=True))):
            raise GpudError("No cloud login was found. Log in, or run `gpud init --sandbox`.")
        clouds = ["sandbox"]

    exists = home.config.exists()
    text = before = home.config.read_text(encoding="utf-8-sig") if exists else example_settings()
    is_owner_new = is_owner_found = False
    if not settings.owner:
        owners, is_complete = _owners_in(home, clouds or settings.clouds.enabled)
        chosen = owner or _choose_owner(owners, can_ask)
        is_owner_found = chosen in owners
        is_owner_new = not chosen or (is_complete and not is_owner_found)
        text = with_owner(text, chosen or unique_owner())
    if can_ask and not exists:
        budget = _ask("Monthly budget in dollars", amount) if budget is None else budget
        webhook = webhook or _ask("Webhook for warnings while this computer is off", str)
    if budget is not None:
        text = with_setting(text, "budget", "month", budget)
    if webhook:
        text = with_setting(text, "notify", "webhook", webhook)
    for cloud in clouds:
        if cloud not in settings.clouds.enabled:
            text = with_cloud(text, cloud)
    settings = parse_settings(text, home.config.parent)
    if is_owner_new:
        Identity(home).note_new_owner(settings.owner)
    if text != before:
        write_atomically(home.config.resolve(), text.encode())
    found = Client(home).recover() if is_owner_found else None

    own = OwnSshConfig(home)
    may_offer = can_ask and not (exists or own.is_included)
    if may_offer and click.confirm(include_question(own), True, err=True):
        try:
            own.include()
        except GpudError as error:
            print_note(str(error))
    enabled = settings.clouds.enabled
    if as_json:
        print_json({"config": str(home.config), "owner": settings.owner, "clouds": enabled})
        return
    click.echo(f"The settings are in {home.config}")
    click.echo(f'Owner "{settings.owner}", on {" and ".join(enabled)}. Next: gpud offers --gpu L4')
    if found:
        show_recovered(found)
    if not own.is_included:
        click.echo("For plain `ssh NAME`, scp and editors: gpud ssh-config")
    if "sandbox" in enabled and len(enabled) > 1:
        print_note("Sandbox offers are ranked with real ones. Remove [clouds.sandbox] to end that.")


def _choose_owner(owners: list[str], can_ask: bool) -> str | None:
    if not owners:
        return None
    print_note(f"These owners have machines or images in the account: {', '.join(owners)}")
    if not can_ask:
        print_note("You get a new one. If one of those is you, put it in the settings as `owner`.")
        return None

    def listed(text: str) -> str:
        if text.lower() not in owners:
            raise click.BadParameter(f"That is none of {', '.join(owners)}.")
        return text.lower()

    return _ask("If one of those is you, which", listed)


def _owners_in(home: Home, clouds: list[str]) -> tuple[list[str], bool]:
    """Returns the owner tags found in the clouds, and whether every region could be read."""
    from concurrent.futures import ThreadPoolExecutor

    from gpud.clouds.errors import CloudError
    from gpud.clouds.registry import open_cloud
    from gpud.offers.cache import is_allowed
    from gpud.settings.reading import load_settings

    tables = load_settings(home.config).clouds
    owners, unread = set(), set()
    with ThreadPoolExecutor(REGIONS_AT_ONCE) as pool:
        listings = []
        for name in clouds:
            try:
                cloud = open_cloud(name, tables, home, login_variables(os.environ, name))
                regions = [each for each in cloud.regions() if is_allowed(each, tables.table(name))]
                if recovery := cloud.recovery:
                    listings += [(name, pool.submit(recovery.owners, each)) for each in regions]
            except CloudError:
                unread.add(name)
        for name, listing in listings:
            try:
                owners.update(listing.result())
            except CloudError:
                unread.add(name)
    for name in sorted(unread):
        print_note(f"{name}: not every region could be searched for earlier machines.")
    return sorted(owners), not unread


def _ask(question: str, parse: Callable[[str], T]) -> T | None:
    def parse_or_skip(text: str) -> T | None:
        return parse(text.strip()) if text.strip() else None

    prompt = f"{question} (Enter for none)"
    return click.prompt(prompt, "", show_default=False, err=True, value_proc=parse_or_skip)


def _clouds_with_logins(home: Home) -> list[str]:
    from gpud.clouds.errors import CloudError
    from gpud.clouds.registry import open_cloud
    from gpud.settings.reading import load_settings

    tables = load_settings(home.config).clouds
    found = []
    for name in (each.name for each in providers().values() if each.login_prefixes):
        try:
            account = open_cloud(name, tables, home, login_variables(os.environ, name)).account()
        except CloudError as error:
            print_note(f"{name}: {error}")
        else:
            print_note(f"{name}: logged in to account {account}")
            found.append(name)
    return found
