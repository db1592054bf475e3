"""`gpud doctor`."""

import sys
from pathlib import Path

import click

from gpud.api import Filters, FindingView
from gpud.cli.options import filter_flags
from gpud.cli.output import json_option, print_json, yes_option
from gpud.client import Client
from gpud.util.wording import printable

_MARKS = {True: "ok  ", False: "FAIL", None: "?   "}


# In --help: Getting started 3, doctor: Check each cloud, and name each fix.
@click.command()
@filter_flags
@click.option("--launch", metavar="CLOUD", help="Prove the account with a real, short-lived VM.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Where --launch writes its report. Default: beside the log.",
)
@yes_option
@json_option
def doctor(
    launch: str | None, report: Path | None, yes: bool, as_json: bool, filters: Filters
) -> None:
    """Check each cloud's login, permissions, quota, network and image.

    It spends nothing, unless you add --launch.

    Example: gpud doctor --cloud aws --region us-east-2
    """
    client = Client()
    if launch:
        from gpud.cli.smoke_test import run_smoke_test

        findings = run_smoke_test(client, launch.lower(), filters, yes, report, _print_to_stderr)
    else:
        findings = [_openssh(), *client.examine(filters)]
    if as_json:
        print_json(findings)
    elif not launch:
        for finding in findings:
            click.echo(_describe(finding))
    sys.exit(any(finding["is_fine"] is False for finding in findings))


def _print_to_stderr(finding: FindingView) -> None:
    click.echo(_describe(finding), err=True)


def _describe(finding: FindingView) -> str:
    where = " ".join(filter(None, [finding["cloud"], finding["region"], finding["topic"]]))
    line = f"{_MARKS[finding['is_fine']]}  {where}: {printable(finding['detail'])}"
    return line + (f"\n      Fix: {printable(finding['fix'])}" if finding["fix"] else "")


def _openssh() -> FindingView:
    import shutil

    path = shutil.which("ssh")
    return {
        "cloud": None,
        "region": None,
        "topic": "ssh",
        "is_fine": path is not None,
        "detail": path or "OpenSSH's client, which `gpud ssh` runs, is not installed",
        "fix": None if path else "Install openssh-client.",
    }
