"""Makes click's flags from the options in `gpud.api`, and gathers their values."""

import math
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

import click

from gpud.api import DataPlace, Filters
from gpud.providers import cloud_names
from gpud.util.flags import Field, fields_of

F = TypeVar("F", bound=Callable[..., Any])

# The filters that only matter when a new disk is made.
NEW_DISK_FILTERS = ("data", "by", "cuda", "image")
_GB_IN = {"": 1, "g": 1, "gb": 1, "gib": 1, "t": 1000, "tb": 1000, "tib": 1024}


def amount(text: str) -> float:
    try:
        number = float(text.strip().removeprefix("$").removesuffix("+"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise click.BadParameter(f'"{text[:40]}" is not a number. Write it like 0.50 or 8.')
    return number


def gigabytes(text: str) -> float:
    """Reads a size such as `24`, `24GB` or `1TB`."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([a-z]*)\+?", text.strip().lower())
    if not match or match[2] not in _GB_IN:
        raise click.BadParameter(f'"{text[:40]}" is not a size. Write it like 24, 24GB or 1TB.')
    return float(match[1]) * _GB_IN[match[2]]


def data_place(text: str) -> DataPlace:
    """Reads a bucket's URL, or a size and where it is, such as `2TB@aws:us-east-1`."""
    if "://" in text:
        from gpud.sync.measure import measure_bucket

        size_bytes, cloud, region = measure_bucket(text)
        return {"size_gb": size_bytes / 1e9, "cloud": cloud, "region": region}
    size, _, place = text.lower().partition("@")
    cloud, _, region = place.replace("/", ":").partition(":")
    if cloud not in cloud_names() or not region:
        raise click.BadParameter("Give a bucket's URL, or a size and place like 2TB@aws:us-east-1.")
    return {"size_gb": gigabytes(size), "cloud": cloud, "region": region}


def flags_from(
    shape: type, without_filters: Collection[str] = (), into: str = "options"
) -> Callable[[F], F]:
    """Gives a command the flags of `shape`. Those that are typed arrive as one dict, `into`."""

    def decorate(command: F) -> F:
        for field in reversed(list(fields_of(shape))):
            is_filter = shape is Filters or field.path[0] == "filters"
            if not (is_filter and field.name in without_filters):
                command = click.option(
                    field.typed,
                    field.path[-1],
                    metavar=field.flag.metavar,
                    help=field.flag.help,
                    type=parser_of(field),
                    is_flag=field.type is bool or None,
                    multiple=field.repeats,
                    expose_value=False,
                    callback=partial(_gather, into, field),
                )(command)
        return command

    return decorate


def parser_of(field: Field) -> Any:
    if field.flag.metavar == "GB":
        return gigabytes if field.type is float else lambda text: math.ceil(gigabytes(text))
    return {int: int, bool: bool, float: amount, DataPlace: data_place}.get(field.type, str)


def put(options: Any, field: Field, value: Any) -> None:
    for key in field.path[:-1]:
        options = options.setdefault(key, {})
    if field.repeats:
        value = ";".join(value) if field.flag.key else list(value)
    options[field.path[-1]] = value


def _gather(into: str, field: Field, context: click.Context, _: object, value: Any) -> None:
    options = context.params.setdefault(into, {})
    if value is not False and value not in (None, ()):
        put(options, field, value)


filter_flags = flags_from(Filters, NEW_DISK_FILTERS, into="filters")
no_preset_option = click.option(
    "--no-preset", is_flag=True, help="Leave out the project's gpud.toml."
)
