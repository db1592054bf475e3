"""Files as people save them, through the commands. Price lists are in tests/pricing too."""

import re

import pytest

from tests.robustness import samples

PRICES = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region
g6.xlarge,L4,1,4,16,0.9,0.25,us-east-2
p4d.24xlarge,A100,8,96,1152,21.5,,us-west-2
"""

ANY_TEXT = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "spaces at the ends": lambda text: text.replace("\n", " \n  "),
    "no last newline": str.rstrip,
}
TOML = {
    **ANY_TEXT,
    "single quotes": lambda text: re.sub(r'"(.*?)"', r"'\1'", text),
    "no spaces": lambda text: text.replace(" = ", "="),
}
TABLES = {
    **ANY_TEXT,
    "upper case": str.upper,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "a title": lambda text: f"January\n{text}",
}
TOML_MISTAKES = {
    "straight quotes": lambda text: text.replace('"', "\u201c"),
    "plain spaces": lambda text: text.replace("= ", "=\xa0"),
    "line 1": lambda text: f"```toml\n{text}```\n",
    "Did you mean": lambda text: re.sub(r"(?m)^\w+", lambda key: key[0].title(), text),
}


def check_forms(path, clean, run, facts, same, mistakes):
    def outcome(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return run()

    status, expected = outcome(clean)
    assert status == 0 and all(fact in expected for fact in facts), expected
    for name, save in same.items():
        assert outcome(save(clean)) == (0, expected), name
    in_utf_16 = {} if "UTF-16" in same else {"UTF-8": lambda text: text.encode("utf-16")}
    for cause, save in {**mistakes, **in_utf_16}.items():
        status, output = outcome(save(clean))
        assert status and cause in output and path.name in output, (cause, output)


def plan(wire, *arguments):
    status, output = wire.command("up", *arguments, "--dry-run")
    return status, re.sub(r"\w+ old", "", output)


@pytest.fixture
def project(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("project"))
    return folder


def test_settings(lab, wire, project):
    clean = samples.SETTINGS.replace("on-demand", "spot")
    facts = ("west-a", "200 GB", "15m after work", "mon-fri 19:00", "$12.50")
    same = {**TOML, "upper case": lambda text: text.replace("15m", "15M").replace("mon", "MON")}
    mistakes = {**TOML_MISTAKES, "without quotes": lambda text: text.replace("200", '"200"')}
    check_forms(lab.home.config, clean, lambda: plan(wire, "lab"), facts, same, mistakes)


def test_a_project_s_preset(wire, project):
    facts = ("lab will be created", "west-a", "200 GB", "45m after work", "$1.0500/h")
    same = {**TOML, "numbers in quotes": lambda text: re.sub(r"= ([\d.]+)", r'= "\1"', text)}
    path = project / "gpud.toml"
    check_forms(path, samples.PRESET, lambda: plan(wire), facts, same, TOML_MISTAKES)


def test_a_gpu_log(wire, project):
    def replay():
        return wire.command("idle", "replay", "gpu.csv", "--json")

    mistakes = {"year first": lambda text: text.replace("2027/01/14", "01/02/2027")}
    mistakes['"Time, GPU" is unknown'] = lambda text: "Time,GPU\n" + text.partition("\n")[2]
    same = {**TABLES, "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16")}
    facts = ['"at_s": 780.0']
    check_forms(project / "gpu.csv", samples.GPU_LOG, replay, facts, same, mistakes)


def test_a_price_list(gpud):
    gpud.configure(f"{gpud.home.config.read_text()}catalog = 'prices.csv'")

    def offers():
        with gpud.spawn("offers", "--market", "any") as command:
            output = "".join(command.communicate())
        return command.returncode, re.sub(r"(?m) +\d+s$", "", output)

    same = {"from a spreadsheet": lambda text: ("\ufeff" + text.upper()).replace("\n", "\r\n\r\n")}
    mistakes = {"line 2: Price": lambda text: text.replace("0.9", "#DIV/0!")}
    path = gpud.home.folder / "prices.csv"
    check_forms(path, PRICES, offers, ("0.2500", "21.5000", "1152"), same, mistakes)


@pytest.mark.parametrize("header", ["Time,GPU,Memory", "timestamp,gpu_util,memory"])
def test_columns_can_stand_in_for_an_unknown_header(wire, project, header):
    (project / "gpu.csv").write_text(f"{header}\n" + samples.GPU_LOG.partition("\n")[2])
    status, output = wire.command("idle", "replay", "gpu.csv")
    assert status == 2 and "--columns" in output and "no header" not in output
    columns = "timestamp,utilization.gpu,memory.used"
    status, output = wire.command("idle", "replay", "gpu.csv", "--columns", columns, "--json")
    assert status == 0 and '"at_s": 780.0' in output
