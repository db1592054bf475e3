"""Gathers the providers' settings tables, and opens a provider's `Cloud` by name."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, defstruct

from gpud.clouds.settings import RegionSettings
from gpud.home import Home
from gpud.providers import providers

if TYPE_CHECKING:
    from gpud.clouds.interface import Cloud

Table = TypeVar("Table", bound=RegionSettings)

_SHAPES = {name: each.load(each.settings) for name, each in providers().items() if each.settings}


class _Tables(Struct, frozen=True):
    """The [clouds.*] tables. Each provider has a field, which is None if its table is absent."""

    @property
    def enabled(self) -> list[str]:
        return [name for name in _SHAPES if getattr(self, name) is not None]

    def table(self, cloud: str) -> RegionSettings:
        return getattr(self, cloud, None) or RegionSettings()

    def of(self, shape: type[Table]) -> Table:
        """Returns the table of that class, or its defaults if the settings have none."""
        tables = map(self.table, self.enabled)
        return next((each for each in tables if type(each) is shape), None) or shape()


if TYPE_CHECKING:
    CloudTables = _Tables
else:
    _FIELDS = [(name, shape | None, None) for name, shape in _SHAPES.items()]
    CloudTables = defstruct("CloudTables", _FIELDS, bases=(_Tables,), module=__name__)


def open_cloud(name: str, tables: CloudTables, home: Home, login: Mapping[str, str]) -> "Cloud":
    """Opens a cloud with `login`, its variables (such as AWS_PROFILE) from the user's shell.

    A cloud with no table opens with its defaults, as its machines still need looking after.
    """
    provider, settings = providers()[name], tables.of(_SHAPES.get(name, RegionSettings))
    cloud: Cloud = provider.load(provider.cloud)(settings, home.cloud_folder(name), login)
    return cloud
