"""The options that `offers`, `up`, `move`, `run` and `pool create` share."""

import math
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

import click

from gpud.api import DataPlace, Filters
from gpud.providers import cloud_names

F = TypeVar("F", bound=Callable[..., Any])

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
    """`24`, `24GB` or `1TB`."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([a-z]*)\+?", text.strip().lower())
    if not match or match[2] not in _GB_IN:
        raise click.BadParameter(f'"{text[:40]}" is not a size. Write it like 24, 24GB or 1TB.')
    return float(match[1]) * _GB_IN[match[2]]


_OPTIONS = [
    click.option("--gpu", metavar="NAME[:COUNT]", help="Such as L4, A100-80GB:8, or none."),
    click.option("--vram", "vram_gb", type=gigabytes, metavar="GB", help="Least memory per GPU."),
    click.option("--cpus", type=amount, metavar="N", help="Least vCPUs."),
    click.option("--memory", "memory_gb", type=gigabytes, metavar="GB", help="Least main memory."),
    click.option("--cloud", "clouds", multiple=True, metavar="NAME", help="Only these clouds."),
    click.option(
        "--region", "regions", multiple=True, metavar="NAME", help="Names, or us, eu, asia."
    ),
    click.option("--market", metavar="spot|on-demand|any", help="Default: spot."),
    click.option("--max-price", type=amount, metavar="DOLLARS", help="Most for an instance-hour."),
]

disk_option = click.option(
    "--disk", type=gigabytes, metavar="GB", help="Free disk space. Default: 100."
)
recipe_option = click.option(
    "--recipe", metavar="NAME", help="Set it up by [recipes.NAME] of the settings."
)
no_preset_option = click.option(
    "--no-preset", is_flag=True, help="Leave out the project's gpud.toml."
)
wait_option = click.option(
    "--wait", metavar="DURATION", help="Keep trying this long if there is no room."
)


def filter_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def data_place(text: str) -> DataPlace:
    """A bucket, or a size and where it is, such as `2TB@aws:us-east-1`."""
    if "://" in text:
        from gpud.sync.measure import measure_bucket

        size_bytes, cloud, region = measure_bucket(text)
        return {"size_gb": size_bytes / 1e9, "cloud": cloud, "region": region}
    size, _, place = text.lower().partition("@")
    cloud, _, region = place.replace("/", ":").partition(":")
    if cloud not in cloud_names() or not region:
        raise click.BadParameter("Give a bucket's URL, or a size and place like 2TB@aws:us-east-1.")
    return {"size_gb": gigabytes(size), "cloud": cloud, "region": region}


def choice_options(command: F) -> F:
    by = "perf ranks by price for the GPUs' throughput."
    image = "Boot this: a saved image, a cloud's own, or a vendor's."
    command = click.option("--image", metavar="IMAGE", help=image)(command)
    command = click.option("--cuda", metavar="VERSION", help="Only what supports it.")(command)
    return click.option("--by", metavar="cost|perf", help=by)(command)


def ranking_options(command: F) -> F:
    data = "Count the cost of bringing this: a bucket, or like 2TB@aws:us-east-1."
    option = click.option("--data", type=data_place, metavar="URL|SIZE@PLACE", help=data)
    return option(choice_options(command))


def given_filters(options: dict[str, Any]) -> Filters:
    return cast(Filters, {key: value for key, value in options.items() if value not in (None, ())})
