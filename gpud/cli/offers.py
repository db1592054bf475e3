"""`gpud offers`."""

import sys

import click

from gpud.api import Filters, OfferList, OfferView
from gpud.cli.options import flags_from
from gpud.cli.output import json_option, print_json, print_note, print_table
from gpud.client import Client
from gpud.errors import GpudError
from gpud.util.durations import format_duration
from gpud.util.wording import gpu_label, place_label, price_trend

ROWS_SHOWN = 15
_TEXT_COLUMNS = ("CLOUD", "ZONE", "TYPE", "GPU", "MARKET", "RATING", "TREND", "")


# In --help: Getting started 4, offers: Rank the offers, cheapest first.
@click.command()
@flags_from(Filters, into="filters")
@click.option("--parts", is_flag=True, help="Show what each total is made of.")
@click.option("--history", is_flag=True, help="Draw each price over the last 90 days.")
@click.option("--all", "show_all", is_flag=True, help=f"Show more than the best {ROWS_SHOWN}.")
@json_option
def offers(parts: bool, history: bool, show_all: bool, as_json: bool, filters: Filters) -> None:
    """Rank the offers that your accounts can launch, cheapest first.

    TOTAL adds the disk, the IP address, moving --data, and the expected cost of interruptions.

    Example: gpud offers --gpu L4 --region eu --max-price 0.40
    """
    client = Client()
    if as_json and not sys.stdout.isatty():
        text, notes = client.offers_as_json(filters, history)
        click.echo(text.encode())
        _end(text != "[]", notes)
        return
    limit = None if show_all or as_json else ROWS_SHOWN
    shown = {"parts": parts or "data" in filters, "perf": filters.get("by") == "perf"}
    found = client.offers(filters, limit, sys.stdout.isatty() and not as_json, history)
    if not found["is_complete"] and sys.stdout.isatty() and not as_json:
        _print(found | {"offers": found["offers"][:3]}, **shown)
        print_note("Those are the best so far. Reading the other regions ...\n")
        found = client.offers(filters, limit, history=history)
    if as_json:
        print_json(found["offers"])
    elif found["offers"]:
        _print(found, **shown)
        sources = ", ".join(dict.fromkeys(each["source"] for each in found["offers"]))
        more = found["matches"] - len(found["offers"])
        print_note(f"Prices: {sources}." + f" {more} more with --all." * bool(more))
    _end(bool(found["offers"]), found["notes"])


def _end(has_matches: bool, notes: list[str]) -> None:
    if not has_matches:
        raise GpudError(" ".join(["No offer matches.", *notes]))
    print_note(*notes)


def _print(found: OfferList, parts: bool, perf: bool) -> None:
    if rows := [_row(each, parts, perf) for each in found["offers"]]:
        headers = list(rows[0])
        numbers = [header for header in headers if header not in _TEXT_COLUMNS]
        print_table(headers, [[row.get(header) for header in headers] for row in rows], numbers)


def _row(offer: OfferView, parts: bool, perf: bool) -> dict[str, object]:
    row: dict[str, object] = {
        "CLOUD": offer["cloud"],
        "ZONE": place_label(offer["region"], offer["zone"]),
        "TYPE": offer["instance_type"],
        "GPU": gpu_label(offer["gpu"], offer["gpu_count"]),
        "VRAM": f"{offer['vram_gb']:g}",
        "CPUS": f"{offer['cpus']:g}",
        "RAM": f"{offer['memory_gb']:g}",
        "MARKET": offer["market"],
        "$/H": f"{offer['price_per_hour']:.4f}",
    }
    if parts:
        row["DISK"] = f"{offer['disk_per_hour']:.4f}"
        row["IP"] = f"{offer['ip_per_hour']:.4f}"
        row["DATA"] = f"{offer['transfer_per_hour']:.4f}"
        row["RISK"] = f"{offer['interruptions_per_hour']:.4f}"
    row["TOTAL"] = f"{offer['total_per_hour']:.4f}"
    if perf:
        tflops = offer["tflops"]
        row["TFLOPS"] = f"{tflops:.0f}" if tflops else None
        row["$/PFLOPS"] = f"{offer['total_per_hour'] / tflops * 1000:.2f}" if tflops else None
    row["AGE"] = format_duration(offer["price_age_s"])
    if parts:
        row["RATING"] = offer["risk"]
    if "history" in offer:
        row["TREND"] = None
        if prices := [price for _, price in offer["history"]]:
            span = f"{min(prices):.4f}–{max(prices):.4f} over {len(prices)}d"
            row["TREND"] = f"{price_trend(prices)} {span}"
    row[""] = f"skipped: {offer['skipped']}" if offer["skipped"] else ""
    return row
