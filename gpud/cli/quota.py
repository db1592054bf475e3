"""`gpud quota`."""

import shlex

import click

from gpud.api import Filters, QuotaRequestView, QuotaView
from gpud.cli.options import filter_flags
from gpud.cli.output import confirm, json_option, print_json, print_note, print_table, yes_option
from gpud.client import Client
from gpud.util.wording import printable


# In --help: Getting started 5, quota: Show how much you may run, or ask for more.
@click.group(invoke_without_command=True)
@filter_flags
@click.option("--all", "show_all", is_flag=True, help="Show zeros, as --gpu and --region do.")
@json_option
@click.pass_context
def quota(context: click.Context, /, show_all: bool, as_json: bool, filters: Filters) -> None:
    """Show how much you may run, and what holds the rest.

    Example: gpud quota --gpu L4 --region eu
    """
    if context.invoked_subcommand:
        return
    found = Client().quotas(filters)
    if as_json:
        print_json(found["quotas"])
    else:
        show_all = show_all or "gpu" in filters or "regions" in filters
        shown = [each for each in found["quotas"] if show_all or _matters(each)]
        headers = ["CLOUD", "REGION", "QUOTA", "LIMIT", "USED", "FREE", "UNIT", "HELD BY"]
        print_table(headers, list(map(_row, shown)), right=["LIMIT", "USED", "FREE"])
        if hidden := len(found["quotas"]) - len(shown):
            print_note(f"{hidden} more {'is' if hidden == 1 else 'are'} zero (--all).")
        if any(each["limit"] == 0 for each in found["quotas"]):
            print_note(f"To ask: {_request_command(filters)}")
        for each in found["requests"]:
            click.echo(_describe(each))
    print_note(*found["notes"])


@quota.command()
@filter_flags
@click.option("--machines", type=int, default=1, help="How many more should fit. Default: 1.")
@yes_option
@json_option
def request(machines: int, yes: bool, as_json: bool, filters: Filters) -> None:
    """Ask for the quota that the cheapest match needs.

    The daemon follows the request, and tells you when it is decided.

    Example: gpud quota request --gpu L4
    """
    client = Client()
    plan = client.request_quota(filters, machines)
    print_note(f"The cheapest match is {plan['offer']}.")
    if not plan["requests"]:
        print_note("Its quotas have room already.")
    else:
        for each in plan["requests"]:
            print_note(f"{_describe(each)} {each['quota']['caution'] or ''}".strip())
        if not yes:
            confirm("File the request?", "filing a request")
        plan = client.request_quota(filters, machines, file=True)
    if as_json:
        print_json(plan["requests"])
    else:
        for each in plan["requests"]:
            click.echo(_describe(each))


def _matters(each: QuotaView) -> bool:
    """Whether a quota is shown without --all. A global zero is, as it blocks every region."""
    return bool(each["limit"] != 0 or each["used"] or each["region"] is None)


def _request_command(filters: Filters) -> str:
    words = ["gpud", "quota", "request", "--gpu", filters.get("gpu", "L4")]
    for cloud in filters.get("clouds", ()):
        words += ["--cloud", cloud]
    for region in filters.get("regions", ()):
        words += ["--region", region]
    if "market" in filters:
        words += ["--market", filters["market"]]
    return shlex.join(words)


def _row(each: QuotaView) -> list[object]:
    amounts = [
        "unknown" if n is None else f"{n:g}" for n in (each["limit"], each["used"], each["free"])
    ]
    holders = ", ".join(each["holders"][:4]) + (", ..." if each["holders"][4:] else "")
    return [each["cloud"], each["region"] or "all", each["name"], *amounts, each["unit"], holders]


def _describe(request: QuotaRequestView) -> str:
    from pricing.quotas import amount_in, quota_title

    asked = request["quota"]
    title = quota_title(asked["name"], asked["cloud"], asked["region"])
    return printable(
        f"{request['status'].capitalize()}: {title}, from {asked['limit']:g} to "
        f"{amount_in(asked['unit'], request['new_limit'])}. {request['detail']}".strip()
    )
