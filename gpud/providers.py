"""Finds the providers: each folder in gpud/clouds declares one, as `PROVIDER` in its __init__.py.

Every command reads the declarations, so they and this module import only the standard library.
"""

import os
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple


class Provider(NamedTuple):
    name: str  # the name of its folder, and of its [clouds.NAME] table in the settings
    # These two name a class in its folder as "module.Class", which is imported when first used.
    cloud: str  # its `Cloud`, which takes its settings, a folder for caches, and login variables
    settings: str | None = None  # None if it has no table, and so cannot be enabled or searched
    # The environment variables that choose its login begin with one of these.
    login_prefixes: tuple[str, ...] = ()
    # These variables say where a login is and hold no secret, so gpud may store their values.
    login_pointers: tuple[str, ...] = ()
    # These variables name a file or folder that holds a login, which a sync must never copy.
    login_paths: tuple[str, ...] = ()

    # Whether its API lists machines. If not, a machine's state is known only through its guard.
    reports_state: bool = True
    # Whether its API starts and stops machines. If not, only the user's stop command is run.
    controls_power: bool = True
    # Whether its API vouches for a machine's host keys, and can add a login key.
    manages_keys: bool = True
    # Whether gpud knows what its machines cost, so that budgets apply to them.
    is_priced: bool = True
    # Whether one image boots in every region, so that no copy of it is made or billed.
    has_global_images: bool = False

    def load(self, reference: str) -> Any:
        module, _, name = reference.rpartition(".")
        return getattr(import_module(f"gpud.clouds.{self.name}.{module}"), name)


@cache
def providers() -> dict[str, Provider]:
    """Returns every provider by name, in alphabetical order."""
    folder = os.path.join(os.path.dirname(__file__), "clouds")
    return {
        name: import_module(f"gpud.clouds.{name}").PROVIDER
        for name in sorted(os.listdir(folder))
        if os.path.isfile(os.path.join(folder, name, "__init__.py"))
    }


def cloud_names() -> list[str]:
    """Returns the names that the settings and `--cloud` accept."""
    return [name for name, provider in providers().items() if provider.settings]
