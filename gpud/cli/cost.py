"""`gpud cost`."""

import sys
from datetime import date, timedelta

import click

from gpud.api import CostGrouping, CostReport
from gpud.cli.output import json_option, print_json, print_table
from gpud.client import Client
from gpud.util.wording import dollars, sparkline

CHART_DAYS = 62
_AMOUNTS = ("hours", "compute", "disk", "ip", "images", "transfer", "total", "idle", "saved")
# "transfer" comes last, so that scripts find the other CSV columns in place.
_CSV_AMOUNTS = (*(key for key in _AMOUNTS if key != "transfer"), "transfer")


# In --help: Looking back 1, cost: Show what has been spent.
@click.command()
@click.argument("name", required=False)
@click.option("--by", type=click.Choice(["machine", "day", "cloud"]), default="machine")
@click.option("--days", type=click.IntRange(1), help="The last so many. Default: this month.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def cost(name: str | None, by: CostGrouping, days: int | None, as_csv: bool, as_json: bool) -> None:
    """Show what has been spent, at list prices.

    IDLE is the part of COMPUTE that bought no work. SAVED is against the same hours on demand.

    Example: gpud cost --by day --days 30
    """
    report = Client().cost(by, days, name)
    rows = [{by: row["key"], **{key: row.get(key) for key in _AMOUNTS}} for row in report["rows"]]
    if as_json:
        print_json(rows)
    elif as_csv:
        import csv

        writer = csv.DictWriter(sys.stdout, [by, *_CSV_AMOUNTS], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    else:
        _print(report, by)


def _print(report: CostReport, by: str) -> None:
    if not report["rows"]:
        click.echo(f"Nothing has been spent since {report['since']}.")
        return
    places = 2 if report["total"]["total"] >= 0.1 else 4
    headers = [key.upper() for key in _AMOUNTS]
    rows = [
        [row["key"], *(f"{row.get(key):.{places}f}" for key in _AMOUNTS)]
        for row in [*report["rows"], report["total"]]
    ]
    print_table([by.upper(), *headers], rows, right=headers)
    last = date.fromisoformat(max(report["days"]))
    first = max(date.fromisoformat(report["since"]), last - timedelta(CHART_DAYS - 1))
    days = [(first + timedelta(offset)).isoformat() for offset in range((last - first).days + 1)]
    totals = [report["days"].get(day, 0) for day in days]
    click.echo(f"\n{first} {sparkline(totals)} {last}, at most {dollars(max(totals))} a day")
    for budget in report["budgets"]:
        click.echo(f"{dollars(budget['spent'])} of {budget['title']} is spent.")
