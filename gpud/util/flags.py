"""Lists the flags that are declared on the options in `gpud.api`."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args, get_origin

from gpud.api import Filters, Flag


class Field(NamedTuple):
    """An option that has a flag."""

    name: str  # Its key in gpud.toml, such as "max_price".
    path: tuple[str, ...]  # Where its value goes in the options, such as ("filters", "max_price").
    type: Any
    flag: Flag

    @property
    def typed(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def repeats(self) -> bool:
        return get_origin(self.type) is not None  # It is a list or a dict.


def fields_of(options: type, path: tuple[str, ...] = ()) -> Iterator[Field]:
    for key, annotation in options.__annotations__.items():
        if annotation is Filters:
            yield from fields_of(Filters, (key,))
        for flag in getattr(annotation, "__metadata__", ()):
            place = (*path, key, flag.key) if flag.key else (*path, key)
            yield Field(flag.name or place[-1], place, get_args(annotation)[0], flag)


def flag_for(options: type, key: str) -> str:
    """How to name an option in a message, such as "--disk" for "disk_gb"."""
    return next((each.typed for each in fields_of(options) if each.path == (key,)), f"--{key}")
