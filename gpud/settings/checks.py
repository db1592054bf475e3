"""Checks the values in the settings, beyond what their types can express."""

import ipaddress
import re
from zoneinfo import ZoneInfoNotFoundError

from msgspec import structs

from gpud.clouds.settings import CloudSettings
from gpud.errors import UsageError, prefixed
from gpud.remote.setup_command import check_recipe
from gpud.settings import Settings
from gpud.settings.policies import parse_limit
from gpud.util.durations import parse_wait

_OWNER = r"[a-z0-9][a-z0-9_-]{0,62}"  # what GCP allows in a label, the strictest of the clouds
_JUMP_HOST = r"(\w[\w.-]*@)?\w[\w.-]*(:[0-9]{1,5})?"


def check_values(settings: Settings) -> None:
    if settings.owner and not re.fullmatch(_OWNER, settings.owner):
        raise UsageError(
            f'owner "{settings.owner}" cannot be a cloud tag. '
            'Use up to 63 lower-case letters, digits, "-" and "_".'
        )
    try:
        settings.zone()
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(
            f'timezone "{settings.timezone}" is unknown. Name one like "Europe/Paris".'
        ) from None
    for name, wait in structs.asdict(settings.idle).items():
        with prefixed(f"idle.{name}: "):
            parse_wait(wait)
    for name, limit in structs.asdict(settings.budget).items():
        with prefixed(f"budget.{name}: "):
            parse_limit(limit)
    for name in settings.policies:
        with prefixed(f"in [policies.{name}], "):
            settings.policy(name, {})
    for name, recipe in settings.recipes.items():
        with prefixed(f"in [recipes.{name}], "):
            check_recipe(recipe)
    with prefixed("defaults.policy: "):
        settings.policy(None, {})
    if settings.notify.webhook and not settings.notify.webhook.startswith(("https://", "http://")):
        raise UsageError("notify.webhook must be a URL that begins with https://.")
    for cloud in settings.clouds.enabled:
        with prefixed(f"clouds.{cloud}."):
            _check_cloud(settings, cloud)


def _check_cloud(settings: Settings, cloud: str) -> None:
    table = settings.clouds.table(cloud)
    if table.jump and table.proxy_command:
        raise UsageError("jump and proxy_command are two ways to the same machines. Keep one.")
    for host in table.jump:
        if not re.fullmatch(_JUMP_HOST, host):
            raise UsageError(f'jump: "{host[:60]}" is not of the form [user@]host[:port].')
    if isinstance(table, CloudSettings):
        if not re.fullmatch(r"http://[\w.-]+(:\d+)?(/\S*)?", table.vm_metadata_url):
            raise UsageError("vm_metadata_url must be a URL that begins with http://.")
        if not table.allow_from:
            raise UsageError("allow_from is empty, so nobody could reach a machine.")
        for block in table.allow_from:
            try:
                ipaddress.IPv4Network(block)
            except ValueError as error:
                advice = 'Write a range like "192.0.2.0/24".'
                raise UsageError(f"allow_from: {error}. {advice}") from None
