"""`gpud image`."""

import time
from collections.abc import Callable

import click

from gpud.api import Filters, ImageView, UpOptions
from gpud.cli.options import filter_flags
from gpud.cli.output import (
    confirm,
    confirm_by_name,
    detaching_on_interrupt,
    json_option,
    print_json,
    print_note,
    print_result,
    print_table,
    yes_option,
)
from gpud.client import Client
from gpud.errors import GpudError, UsageError, suggestion
from gpud.util.durations import format_duration
from gpud.util.wording import describe_plan, monthly

POLL_S = 0.2


# In --help: Disks 1, image: Save, build and copy bootable images.
@click.group()
def image() -> None:
    """Save, build, list, copy and remove bootable copies of disks.

    Example: gpud image save lab torch && gpud up other --image torch
    """


@image.command()
@click.argument("name")
@click.argument("image_name", metavar="IMAGE")
@yes_option
@json_option
def save(name: str, image_name: str, yes: bool, as_json: bool) -> None:
    """Save a machine's disk, without rebooting it.

    Example: gpud image save lab torch
    """
    client = Client()
    machine = client.machine(name)
    if not yes:
        size_gb = machine["disk_gb"]
        confirm(f"Save its {size_gb} GB disk? An image is billed until removed.", "spending money")
    _report(_until_ready(client, client.save_image(name, image_name)), as_json)


@image.command()
@click.argument("recipe")
@click.argument("image_name", metavar="[IMAGE]", required=False)
@filter_flags
@yes_option
@json_option
def build(recipe: str, image_name: str | None, yes: bool, as_json: bool, filters: Filters) -> None:
    """Build an image from [recipes.RECIPE] of the settings.

    It runs on the cheapest machine that fits, which is always removed. A recipe that has not
    changed is not built again.

    Example: gpud image build torch --gpu L4
    """
    import secrets

    from gpud.cli.progress import follow_name

    client, name = Client(), image_name or recipe
    built = client.built_image(recipe, name)
    if built is None:
        options = UpOptions(filters=filters, recipe=recipe)
        plan = client.plan(f"build-{secrets.token_hex(3)}", options)
        print_note(*describe_plan(plan))
        print_note(f"It is removed once the image is saved, which replaces any older {name}.")
        if not yes:
            confirm("Go ahead?", "spending money")
        built = client.build_image(name, options, plan)
        with detaching_on_interrupt():
            follow_name(client, plan["name"], 1, lambda machine: True)
    elif built["state"] == "ready":
        print_note("The recipe has not changed since it was built.")
    _report(_until_ready(client, built), as_json)


@image.command()
@json_option
def ls(as_json: bool) -> None:
    """List the images.

    Example: gpud image ls --json
    """
    images = Client().images()
    if as_json:
        print_json(images)
        return
    rows = [
        [
            each["name"],
            each["state"],
            each["cloud"],
            ", ".join([*each["regions"], *(f"{region} ..." for region in each["copying"])]),
            each["size_gb"],
            f"{each['cost_per_month']:.2f}",
            " ".join(filter(None, [each["driver"], each["driver_version"]])) or None,
            each["arch"],
            format_duration(time.time() - each["created_at"]),
        ]
        for each in images
    ]
    headers = ["NAME", "STATE", "CLOUD", "REGIONS", "GB", "$/MONTH", "DRIVER", "ARCH", "AGE"]
    print_table(headers, rows, right=["GB", "$/MONTH", "AGE"])


@image.command()
@click.argument("image_name", metavar="IMAGE")
@click.argument("region")
@yes_option
@json_option
def copy(image_name: str, region: str, yes: bool, as_json: bool) -> None:
    """Copy an image to another region, ahead of need.

    Example: gpud image copy torch eu-north-1
    """
    client = Client()
    if not yes:
        cost = max(each["copy_cost"] for each in _named(client, image_name))
        confirm(f"Copy it, for ${cost:.2f} and its storage there?", "spending money")
    asked = client.copy_image(image_name, region)
    copied = _wait(client, asked, f"copying to {region}", lambda each: region in each["copying"])
    if copied is None or region not in copied["regions"]:
        failures = [each["message"] for each in client.events() if each["kind"] == "failed"]
        raise GpudError(failures[-1] if failures else f"{image_name} was removed meanwhile.")
    _report(copied, as_json)


@image.command()
@click.argument("image_name", metavar="IMAGE")
@click.option("--region", help="Delete only its copy in this region.")
@yes_option
@json_option
def rm(image_name: str, region: str | None, yes: bool, as_json: bool) -> None:
    """Delete an image, with its copies and the snapshots behind them.

    Example: gpud image rm torch
    """
    client = Client()
    if not yes:
        _named(client, image_name)
        confirm_by_name(image_name, "deleting an image")
    asked = client.remove_image(image_name, region)
    _wait(client, asked, "deleting", lambda each: region is None or region in each["deleting"])
    text = f"{image_name} is removed" + (f" from {region}." if region else ".")
    print_result(as_json, {"name": image_name, "removed": True}, text)


def _named(client: Client, name: str) -> list[ImageView]:
    """Finds the image before any prompt, so that nobody confirms for one that is missing."""
    images = client.images()
    if named := [each for each in images if each["name"] == name]:
        return named
    hint = suggestion(name, [each["name"] for each in images]) or " `gpud image ls` lists them."
    raise UsageError(f'No image is called "{name[:64]}".{hint}')


def _until_ready(client: Client, asked: ImageView) -> ImageView:
    saved = _wait(client, asked, "saving", lambda each: each["state"] in ("building", "saving"))
    if saved is None or saved["state"] != "ready":
        raise GpudError((saved and saved["failure"]) or f"{asked['name']} was removed meanwhile.")
    return saved


def _wait(
    client: Client, asked: ImageView, phase: str, is_pending: Callable[[ImageView], bool]
) -> ImageView | None:
    from gpud.cli.progress import Display

    def look() -> ImageView | None:
        return next((each for each in client.images() if each["id"] == asked["id"]), None)

    with detaching_on_interrupt(), Display() as display:
        while (found := look()) and is_pending(found):
            display.phase(phase)
            time.sleep(POLL_S)
    return found


def _report(saved: ImageView, as_json: bool) -> None:
    regions, cost = ", ".join(saved["regions"]), monthly(saved["cost_per_month"])
    print_result(as_json, saved, f"{saved['name']} is ready in {regions}, at up to {cost}.")
