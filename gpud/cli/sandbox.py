"""`gpud sandbox`: the built-in cloud as its operator sees it."""

from pathlib import Path

import click

from gpud.cli.output import confirm, json_option, print_json, print_table, yes_option
from gpud.errors import UsageError, suggestion
from gpud.home import Home
from gpud.util.wording import gpu_label


def _folder() -> Path:
    return Home().cloud_folder("sandbox")


# In --help: This computer 4, sandbox: Look at the sandbox cloud, and make things happen in it.
@click.group()
def sandbox() -> None:
    """Look at the sandbox cloud and make things happen in it.

    Example: gpud sandbox gpu lab 90
    """


@sandbox.command()
@json_option
def ls(as_json: bool) -> None:
    """List the sandbox's VMs, as the cloud itself sees them.

    Example: gpud sandbox ls --json
    """
    import msgspec

    from gpud.clouds.sandbox.controls import list_vms

    vms = list_vms(_folder())
    if as_json:
        print_json(msgspec.to_builtins(vms))
        return
    rows = [
        [
            vm.id,
            vm.machine,
            vm.state + (" (preempted)" if vm.cause == "preempted" else ""),
            vm.region,
            vm.zone,
            vm.instance_type,
            gpu_label(vm.gpu, vm.gpu_count),
            None if vm.gpu_percent is None else f"{vm.gpu_percent}%",
        ]
        for vm in vms
    ]
    if rows:
        print_table(["ID", "MACHINE", "STATE", "REGION", "ZONE", "TYPE", "GPU", "USE"], rows)
    else:
        click.echo('The sandbox has no VMs. "gpud up NAME --cloud sandbox" makes one.')
    _print_full_places()


# Unknown options pass, so that a negative number gets this command's own error.
@sandbox.command(context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("percent")
def gpu(name: str, percent: str) -> None:
    """Set the use of a machine's simulated GPUs, from 0 to 100.

    Example: gpud sandbox gpu lab 90
    """
    from gpud.clouds.sandbox.controls import set_gpu_use

    try:
        use = int(percent.removesuffix("%"))
    except ValueError:
        raise UsageError(f"GPU use is a whole number from 0 to 100, not {percent!r:.40}.") from None
    set_gpu_use(_folder(), name, use)
    click.echo(f"GPU use on {name} is now {use}%.")


@sandbox.command()
@click.argument("name")
def preempt(name: str) -> None:
    """Give notice and take a machine's spot VM away, as a cloud would. Its disk stays.

    Example: gpud sandbox preempt lab
    """
    from gpud.clouds.sandbox import controls

    controls.preempt(_folder(), name)
    click.echo(f"{name} was preempted.")


@sandbox.command()
@click.argument("region")
@click.argument("room", type=click.Choice(["on", "off"], case_sensitive=False), metavar="on|off")
def capacity(region: str, room: str) -> None:
    """Give a region, or one zone, room for launches and starts, or take it away.

    Example: gpud sandbox capacity sim-east off
    """
    from gpud.clouds.sandbox.controls import set_capacity

    place = _place(region, may_be_zone=True)
    set_capacity(_folder(), place, room == "on")
    click.echo(f"Capacity in {place} is {room}.")
    _print_full_places(besides=place)


@sandbox.command(context_settings={"ignore_unknown_options": True})
@click.argument("region")
@click.argument("gpus")
def quota(region: str, gpus: str) -> None:
    """Set how many GPUs may run in a region, in each market.

    Example: gpud sandbox quota sim-east 4
    """
    from gpud.clouds.sandbox.controls import set_quota

    if not (gpus.isdecimal() and len(gpus) <= 6):
        raise UsageError(f"A quota is a whole number of GPUs from 0 to 999999, not {gpus!r:.40}.")
    place = _place(region)
    set_quota(_folder(), place, int(gpus))
    click.echo(f"The GPU quota in {place} is now {int(gpus)}, for spot and for on-demand.")


@sandbox.command()
@click.argument("name")
@click.option(
    "--key",
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The public key that opens it.",
)
@click.option("--type", "instance_type", default="l4.small", show_default=True, help="Its type.")
@click.option("--region", default="sim-east", show_default=True, help="Where it runs.")
@click.option("--spot", is_flag=True, help="Make it a spot VM.")
@click.option("--ephemeral", is_flag=True, help="Lose it and its disk when it powers off.")
def create(
    name: str, key: Path, instance_type: str, region: str, spot: bool, ephemeral: bool
) -> None:
    """Make a VM that is not gpud's, as you would in a cloud's console.

    Example: gpud sandbox create old-box --key ~/.ssh/id_ed25519.pub
    """
    import asyncssh

    from gpud.clouds.sandbox.controls import create_vm

    if not (name.isprintable() and 0 < len(name) <= 63):
        raise UsageError(f"A VM's name is 1 to 63 printable characters, not {name!r:.70}.")
    try:
        public_key = asyncssh.read_public_key(key).export_public_key().decode()
    except asyncssh.KeyImportError:
        raise UsageError(f"{key} is not an SSH public key, as id_ed25519.pub is.") from None
    vm = create_vm(
        _folder(),
        name,
        public_key,
        instance_type,
        _place(region),
        "spot" if spot else "on-demand",
        is_ephemeral=ephemeral,
        catalog=_catalog(),
    )
    click.echo(f"{name} is {vm.state} as {vm.id}, with SSH at 127.0.0.1 port {vm.port}.")


@sandbox.command()
@click.argument("name")
def stop(name: str) -> None:
    """Stop a VM behind gpud's back, as you would in a cloud's console.

    Example: gpud sandbox stop lab
    """
    from gpud.clouds.sandbox.controls import stop_vm

    stop_vm(_folder(), name)
    click.echo(f"{name} is stopped.")


@sandbox.command()
@click.argument("name")
def start(name: str) -> None:
    """Start a VM behind gpud's back, as a console does, or AWS after a preemption.

    Example: gpud sandbox start lab
    """
    from gpud.clouds.sandbox.controls import start_vm

    start_vm(_folder(), name)
    click.echo(f"{name} is running.")


@sandbox.command()
@click.argument("name")
@click.argument("instance_type", metavar="TYPE")
def resize(name: str, instance_type: str) -> None:
    """Give a stopped VM another type, as you would in a cloud's console.

    Example: gpud sandbox resize lab a10g.small
    """
    from gpud.clouds.sandbox.controls import resize_vm

    resize_vm(_folder(), name, instance_type, catalog=_catalog())
    click.echo(f"{name} is now of the type {instance_type}.")


@sandbox.command()
@click.argument("name")
@click.option("--with-disk", is_flag=True, help="Delete its disk too.")
@yes_option
def delete(name: str, with_disk: bool, yes: bool) -> None:
    """Delete a VM behind gpud's back, as you would in a cloud's console.

    Example: gpud sandbox delete lab
    """
    from gpud.clouds.sandbox.controls import delete_vm

    if not yes:
        disk = ", and all on its disk" if with_disk else ""
        confirm(f"Delete the VM of {name}{disk}?", "deleting a VM")
    delete_vm(_folder(), name, with_disk=with_disk)
    click.echo(f"The VM of {name} is deleted.")


def _catalog() -> str:
    from gpud.clouds.sandbox.settings import SandboxSettings
    from gpud.settings.reading import load_settings

    return load_settings(Home().config).clouds.of(SandboxSettings).catalog


def _place(typed: str, may_be_zone: bool = False) -> str:
    """Checks a region's or zone's name. One that has left the price list may still be in use."""
    from gpud.clouds.sandbox.controls import full_places, list_vms
    from gpud.clouds.sandbox.prices import PriceList

    sold = PriceList(_catalog()).by_region()
    places = {(offer.region, offer.zone) for offers in sold.values() for offer in offers}
    places |= {(vm.region, vm.zone) for vm in list_vms(_folder())}
    regions = sorted({region for region, _ in places})
    zones = sorted({zone for _, zone in places}.union(full_places(_folder())))
    known, kind = (regions + zones, "region or zone") if may_be_zone else (regions, "region")
    if (place := typed.lower()) not in known:
        hint = suggestion(place, known) or f" Its regions: {', '.join(regions)}."
        raise UsageError(f"The sandbox has no {kind} called {typed!r:.70}.{hint}")
    return place


def _print_full_places(besides: str = "") -> None:
    from gpud.clouds.sandbox.controls import full_places

    if full := [place for place in full_places(_folder()) if place != besides]:
        click.echo(f"Capacity is off in {', '.join(full)}.")
