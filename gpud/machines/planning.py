"""Says what `up` would do and cost. It reads the clouds, and starts nothing."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.errors import CloudError
from gpud.errors import GpudError, UsageError
from gpud.machines.boot_source import BootSource, NamedImage, boot_source_of, query_for
from gpud.machines.handle import MachineHandle
from gpud.machines.intents import require_startable
from gpud.machines.model import Machine
from gpud.machines.services import Services
from gpud.machines.steps.start import refresh_price
from gpud.offers.advice import describe_offer, describe_passed_over, quota_advice
from gpud.offers.market import OfferQuery, OfferSearch
from gpud.providers import providers
from gpud.util.durations import format_duration
from gpud.util.wording import dollars, hourly
from pricing.advice import what_to_relax
from pricing.offers import Offer, Requirements
from pricing.ranking import matches

LONGEST_NAME = 40  # This leaves room for a prefix and a suffix in GCP's 63 characters.

Action = Literal["create", "start", "restore", "move", "none"]


class Proposal(Struct, frozen=True):
    action: Action
    offer: Offer
    notes: list[str]
    image_gb: int | None = None  # This is the boot source's size, unless that is the default image.


def check_name(name: str) -> None:
    """Names go into tags, host names and resource names, so they follow the strictest cloud."""
    if len(name) <= LONGEST_NAME and re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name):
        return
    tidied = re.sub(r"[^a-z0-9]+", "-", name[:200].lower()).lstrip("-0123456789")
    example = tidied[:LONGEST_NAME].rstrip("-") or "lab"
    raise UsageError(
        f'A cloud would refuse the name "{name[:64]}". Use up to {LONGEST_NAME} lower-case '
        f'letters, digits and inner hyphens, starting with a letter, such as "{example}".'
    )


def check_fit(machine: Machine, asked: Requirements | None, free_disk_gb: int) -> None:
    """Filters given for an existing machine must describe it, or the user means another."""
    offer = machine.current_offer
    is_known = offer and offer.instance_type
    if offer and is_known and asked and not matches(offer, replace(asked, arch=offer.arch)):
        raise UsageError(
            f"{machine.name} already exists as {describe_offer(offer)}, which does not fit these "
            f"filters. Give them to `gpud move {machine.name}` to take its disk there, or "
            "give the new machine another name."
        )
    if free_disk_gb != machine.spec.free_disk_gb:
        raise UsageError(f"{machine.name} already has its disk. `gpud set --disk` grows it.")


async def open_accounts(
    services: Services, clouds: Iterable[str], environment: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Returns the account of each cloud that can be launched on, and why the others cannot."""
    accounts: dict[str, str] = {}
    problems: list[str] = []

    async def open_account(name: str) -> None:
        try:
            accounts[name] = await services.accounts.identify(name, environment)
            await services.market.book.load(await services.accounts.of(name, accounts[name]))
        except CloudError as error:
            problems.append(str(error))

    await asyncio.gather(*map(open_account, clouds))
    if not accounts:
        raise GpudError(" ".join(problems))
    return accounts, problems


async def propose_launch(
    services: Services, query: OfferQuery, boot_source: BootSource, accounts: Mapping[str, str]
) -> Proposal:
    market, now = services.market, services.clock()
    search = OfferSearch(query=query, accounts=accounts, began_at=now, checked_since=now)
    choice = await market.choose(search)
    notes = [problem for cloud in accounts if (problem := market.book.problem(cloud))]
    if advice := quota_advice(market, query):
        notes.insert(0, advice)
    if choice.best is None:
        offers = market.offers(accounts)
        if market.matches(replace(query, objection=None)):
            notes.insert(0, f"No offer will do: {describe_passed_over(choice.passed_over)}.")
        elif offers or not notes:
            notes[:0] = "No offer matches.", what_to_relax(offers, query.requirements)
        raise GpudError(notes[0], " ".join(notes[1:]))
    if choice.passed_over:
        notes.insert(0, f"Passed over: {describe_passed_over(choice.passed_over)}.")
    offer = choice.best.offer
    if cost := boot_source.copy_cost(offer.region):
        notes.insert(0, _describe_copy(boot_source, offer, *cost))
    return Proposal("create", offer, notes, boot_source.facts(offer).size_gb)


def _describe_copy(source: BootSource, offer: Offer, fee: float, seconds: float) -> str:
    copying = f"{dollars(fee)} and roughly {format_duration(seconds)}"
    if isinstance(source, NamedImage):
        if providers()[offer.cloud].has_global_images:
            return f"Booting the image in {offer.region} costs {dollars(fee)} in network fees."
        monthly = (source.image.size_gb or 0) * source.fees.snapshot_gb_month
        copying += f". The copy stays until the image goes, at {dollars(monthly)} a month"
    return f"First {source.what} is copied to {offer.region}, for {copying}."


async def propose_resume(handle: MachineHandle, max_price: float | None) -> Proposal:
    machine, services = handle.machine, handle.services
    if machine.attempt:
        return Proposal("none", machine.attempt.spec.offer, [])
    assert machine.offer and machine.place
    require_startable(handle)
    instance = machine.instance
    if instance and instance.state in ("starting", "running") and not machine.stop:
        return Proposal("none", machine.offer, [])
    if machine.request and machine.request.moves_disk:
        return Proposal("none", machine.offer, ["It is being moved."])
    can_start = instance and instance.can_start and not machine.launch.is_being_deleted
    if machine.disk and not can_start:
        place = machine.disk.place
        await services.market.book.load(await handle.open_cloud(place))
        boot_source = boot_source_of(services, machine)
        query = query_for(services, machine, boot_source, [place.cloud])
        query = replace(query, requirements=replace(query.requirements, max_price=max_price))
        launch = await propose_launch(services, query, boot_source, place.accounts)
        note = "It has no instance. A new one boots from a copy of its disk, which takes longer."
        return Proposal("restore", launch.offer, [note, *launch.notes])

    error = await refresh_price(handle, since=services.clock())
    price = machine.offer.price_per_hour
    if max_price is not None and price > max_price:
        raise GpudError(
            f"{machine.name} now costs {hourly(price)}, above its --max-price of "
            f"{hourly(max_price)}. To accept that: gpud up {machine.name} --max-price {price:g}"
        )
    notes = [f"Its price could not be checked: {error}"] if error else []
    return Proposal("start", machine.offer, notes)
