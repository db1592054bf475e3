import re

import msgspec
import pytest

from gpud.clouds.registry import CloudTables
from gpud.settings import Settings
from tests.cli.reference import DOCS, FILTERS, MARK, PAGES, fresh_page


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_what_the_code_says(name):
    assert (DOCS / name).read_text(encoding="utf-8") == fresh_page(name), "Run `make docs`."


def test_the_written_part_explains_every_filter_that_the_reference_leaves_to_it():
    prose = fresh_page("commands.md").partition(MARK)[0].partition("## Choosing an offer")[2]
    assert [flag for flag in FILTERS if f"`{flag}" not in prose] == []


def test_every_setting_is_listed_under_its_table():
    sections = dict(re.findall(r"(?ms)^## (.*?)$(.*?)(?=^## |\Z)", fresh_page("settings.md")))
    every_cloud = {name: {} for name in CloudTables.__struct_fields__}
    settings = msgspec.to_builtins(msgspec.convert({"clouds": every_cloud}, Settings))
    for cloud, table in settings.pop("clouds").items():
        listed = sections[f"`[clouds.{cloud}]`"] + sections["Every cloud's table"]
        assert [key for key in table if f"| `{key}` |" not in listed] == []
    for name, value in settings.items():
        if not isinstance(value, dict):
            assert f"| `{name}` |" in sections["Above the first table"]
        else:
            listed = sections[f"`[{name}]`" if value else f"`[{name}.NAME]`"]
            assert [key for key in value if f"| `{key}` |" not in listed] == []
