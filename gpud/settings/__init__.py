"""The shape of config.toml. `reading` loads it."""

from datetime import tzinfo
from typing import Annotated
from zoneinfo import ZoneInfo

import tzlocal
from msgspec import Meta, Struct, field

from gpud.clouds.registry import CloudTables
from gpud.errors import UsageError, suggestion
from gpud.policy.model import Policy
from gpud.settings.policies import Layer, Value, apply_layer
from gpud.settings.recipe import Recipe
from gpud.util.durations import parse_wait
from pricing.offers import MarketChoice

LARGEST_DISK_GB = 16_000


class Defaults(Struct, frozen=True):
    market: MarketChoice = "spot"
    disk_gb: Annotated[int, Meta(ge=1, le=LARGEST_DISK_GB)] = 100
    policy: str = ""
    move_regions: tuple[str, ...] = ()


class IdleWaits(Struct, frozen=True):
    finished: str = "10m"
    attended: str = "30m"
    holding: str = "2h"
    unknown: str = "6h"

    def policy(self) -> Policy:
        return Policy(
            finished_s=parse_wait(self.finished),
            attended_s=parse_wait(self.attended),
            holding_s=parse_wait(self.holding),
            unknown_s=parse_wait(self.unknown),
        )


class Budget(Struct, frozen=True):
    month: float | str = "off"
    day: float | str = "off"
    hourly: float | str = "off"
    machines: float | str = "off"


class Notify(Struct, frozen=True):
    desktop: bool = True
    webhook: str = ""
    command: str = ""


class PublicPrices(Struct, frozen=True):
    catalog_url: str = ""
    azure_url: str = ""


class Settings(Struct, frozen=True):
    owner: str = ""
    timezone: str = ""
    defaults: Defaults = Defaults()
    idle: IdleWaits = IdleWaits()
    policies: dict[str, dict[str, Value]] = {}
    recipes: dict[str, Recipe] = {}
    budget: Budget = Budget()
    notify: Notify = Notify()
    public_prices: PublicPrices = PublicPrices()
    clouds: CloudTables = field(default_factory=CloudTables)

    def zone(self) -> tzinfo:
        return ZoneInfo(self.timezone) if self.timezone else tzlocal.get_localzone()

    def recipe(self, name: str) -> Recipe:
        if name not in self.recipes:
            hint = suggestion(name, list(self.recipes)) or f" Add [recipes.{name[:40]}]."
            raise UsageError(f'The settings have no recipe "{name[:40]}".{hint}')
        return self.recipes[name]

    def policy(self, name: str | None, own: Layer) -> Policy:
        """Returns the named policy, or else the default one, with a machine's own keys on top."""
        name = name or self.defaults.policy
        if name and name not in self.policies:
            hint = suggestion(name, list(self.policies)) or f" Add [policies.{name[:40]}]."
            raise UsageError(f'The settings have no policy "{name[:40]}".{hint}')
        return apply_layer(apply_layer(self.idle.policy(), self.policies.get(name, {})), own)
