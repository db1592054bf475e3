"""The flags and the keys of gpud.toml that are declared in `gpud.api`."""

import re
from pathlib import Path

import click
import pytest

from gpud.api import JobOptions, UpOptions
from gpud.cli.options import flags_from
from gpud.local.preset import FIELDS


@pytest.mark.parametrize(
    ("shape", "typed", "options"),
    [
        (UpOptions, "", {}),
        (UpOptions, "--repin --disk 0.5", {"repin": True, "disk_gb": 1}),
        (UpOptions, "--push a --push b --pull c", {"keys": {"push": "a;b", "pull": "c"}}),
        (UpOptions, "--vram 1TB --cloud aws", {"filters": {"vram_gb": 1000, "clouds": ["aws"]}}),
        (UpOptions, "--max-price $0", {"filters": {"max_price": 0}}),
        (JobOptions, "--retries 0 --per-node 2", {"retries": 0, "per_node": 2}),
        (JobOptions, "--data a --output b", {"data": ["a"], "output": ["b"]}),
    ],
)
def test_a_command_gets_just_the_options_that_were_typed(shape, typed, options):
    command = flags_from(shape, without_filters=["data"])(click.Command("any"))
    assert command.make_context("any", typed.split()).params == {"options": options}


def test_a_project_file_may_set_only_what_the_docs_say():
    page = " ".join((Path(__file__).parents[2] / "docs/local.md").read_text().split())
    flags = re.search(r"the flags (.*?) of `gpud up`", page)[1]
    assert {*re.findall(r"`(\w+)`", flags), "idle"} == {*FIELDS}
    new_only = re.findall(r"`(\w+)`", re.search(r"- (`[^.]*) apply only to a new machine", page)[1])
    assert {key for key in FIELDS if FIELDS[key].flag.preset == "new_disk"} == {*new_only}
