import re
import tomllib

import msgspec
import pytest

from gpud.clouds.registry import CloudTables
from gpud.errors import UsageError
from gpud.settings import Settings
from gpud.settings.reading import load_settings, parse_settings
from gpud.settings.text import example_settings, with_cloud, with_owner, with_setting


def test_the_example_shows_every_setting_with_its_real_default(tmp_path):
    assert parse_settings(example_settings(), tmp_path) == Settings()
    uncommented = re.sub(r"(?m)^# (\[[a-z.]+\]$|(?!owner)\w+ = )", r"\1", example_settings())
    shown = {"owner": "", "policies": {}, "recipes": {}, **tomllib.loads(uncommented)}
    shared_text = example_settings().partition("Each table also takes:")[2].partition("[clouds")[0]
    shared = tomllib.loads("\n".join(re.findall(r"(?m)^#   (\w+ = \S+)", shared_text)))
    every_cloud = {name: {} for name in CloudTables.__struct_fields__}
    defaults = msgspec.json.decode(
        msgspec.json.encode(msgspec.convert({"clouds": every_cloud}, Settings))
    )
    for name, table in shown["clouds"].items():
        table |= {key: value for key, value in shared.items() if key in defaults["clouds"][name]}
    assert shown == defaults


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[clouds.aws]\nregion = ["us-east-1"]', '"clouds.aws.region". Did you mean "regions"?'),
        ("[cloud.aws]", 'Did you mean "clouds"?'),
        ("[clouds.AWS]", 'Did you mean "aws"?'),
        ('[idle]\nowner = "ada"', "It belongs above the first table."),
        ('catalog = "x.csv"', "It belongs under [clouds.sandbox]."),
        ('[clouds.aws]\nregions = "us-east-1"', 'must be a list of texts, such as ["one", "two"]'),
        ('[defaults]\nmarket = "cheap"', 'must be one of "any", "on-demand", "spot"'),
        ('[defaults]\ndisk_gb = "100"', "a whole number from 1 to 16000"),
        ("[idle]\nfinished = 10", "idle.finished is 10, but must be text in quotes"),
        ('[idle]\nfinished = "10"', 'idle.finished: "10" is not a duration'),
        ('owner = "Ada L"', "lower-case letters"),
        ("owner = “ada”", "straight quotes"),
        (
            '[policies.night]\nidel = "1h"',
            'in [policies.night], "idel" is not a policy setting. Did',
        ),
        ('[policies.night]\npush = "code"', "a path that begins with / or ~"),
        ('[defaults]\npolicy = "night"', "Add [policies.night]"),
        ('[recipes.torch]\npips = ["torch"]', 'Did you mean "pip"?'),
        ("[budget]\nmonth = -5", "budget.month"),
        ("[budget]\nmonth = true", 'a number, or "off"'),
        ('timezone = "Paris"', "Europe/Paris"),
        ('[clouds.gcp]\nallow_from = ["10.0.0.1/8"]', "clouds.gcp.allow_from"),
        ('[clouds.aws]\njump = ["-oProxyCommand=x"]', "[user@]host[:port]"),
        ("clouds = 1", "must be a table, [clouds]"),
        ("#" * 1_000_001, "over 1 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_fix(tmp_path, text, message):
    path = tmp_path / "config.toml"
    path.write_text(text)
    with pytest.raises(UsageError) as raised:
        load_settings(path)
    assert str(path) in str(raised.value)
    assert message in str(raised.value)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "config.toml"
    text = 'owner = "ada"\r\n[clouds.sandbox]\r\ncatalog = "prices.csv"\r\n'
    path.write_bytes(text.encode("utf-8-sig"))
    settings = load_settings(path)
    assert (settings.owner, settings.clouds.sandbox.catalog) == (
        "ada",
        str(tmp_path / "prices.csv"),
    )
    path.write_bytes(text.encode("utf-16"))
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        load_settings(path)


@pytest.mark.parametrize(
    "text", ["", example_settings(), "# [clouds.aws]\nmarket = 'any'\n".join(["[defaults]\n", ""])]
)
def test_an_owner_and_clouds_can_be_added_to_any_settings(tmp_path, text):
    edited = with_cloud(with_cloud(with_owner(text, "ada"), "sandbox"), "aws")
    settings, before = parse_settings(edited, tmp_path), parse_settings(text, tmp_path)
    assert (settings.owner, set(settings.clouds.enabled)) == ("ada", {"aws", "sandbox"})
    assert settings.defaults == before.defaults


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[budget]\nmonth = 5  # mine\n",
        "budget = { day = 2 }\n",
        "budget.month = 'off '\nowner = ''\n",
        "[ budget ]\n  month = 5\n",
        example_settings(),
    ],
    ids=lambda text: text[:20],
)
def test_a_setting_is_changed_however_its_table_is_written(text, tmp_path):
    edited = with_owner(with_setting(text, "budget", "month", 40.0), "ada")
    settings = parse_settings(edited, tmp_path)
    assert (settings.owner, settings.budget.month) == ("ada", 40)
    assert edited.count("#") == text.count("#") - ("# owner" in text)
