import pytest

from gpud.errors import UsageError
from gpud.local.preset import find_preset
from tests.support.homes import SANDBOX, throwaway_gpud

POLICIES = '[defaults]\npolicy = "capped"\n[policies.capped]\nbudget = 50\n[policies.free]\n'


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "My Thesis"
    for name in (".git/hooks", "src", "results", "odd;name"):
        (folder / name).mkdir(parents=True)
    (folder / "away").symlink_to(tmp_path)
    (folder / "results/notes").symlink_to(tmp_path / "notes")
    (folder / "hooks").symlink_to(".git/hooks")
    (folder / "odd").symlink_to("odd;name")
    return folder


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with throwaway_gpud(tmp_path_factory.mktemp("home"), SANDBOX + POLICIES) as gpud:
        yield gpud


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('push = "../secrets -> x"', "out of the project"),
        ('push = "~/.ssh"', "out of the project"),
        ('push = "/etc"', "out of the project"),
        ('push = "away/x"', "out of the project"),
        ('push = "away/../x"\npull = "x -> ../x"', "out of the project"),
        ('push = "s3://private/x -> x"', "your login"),
        ('push = "src -> //bucket/x"', "your login"),
        ('push = "src -> a; /etc -> b"', "not one transfer"),
        ('push = "odd -> x"', "cannot be part"),
        ('pull = "x -> away/x"', "out of the project"),
        ('pull = "notes -> results"', "out of the project"),
        ('pull = "x -> gs://theirs/x"', "your login"),
        ('pull = "x -> .GIT/hooks"', "as in .git"),
        ('pull = "x -> hooks"', "as in .git"),
        ('pull = "x -> ."', "as in .git"),
        ('pull = "x -> out"\npush = "OUT/link/.ssh -> y"', "Keep them apart"),
        ('pull = ["x -> out", "link -> out"]', "Keep them apart"),
        ('[notify]\ncommand = "x"', "no tables"),
        ('proxy_command = "x"', "unknown setting"),
        ("yes = true", "unknown setting"),
        ('gpus = "L4"', 'Did you mean "gpu"'),
        ('gpu = ["L4"]', "one value"),
        ('start_at = "08:00"', "no one there"),
        ("gpu = “L4”", "straight quotes"),
        ("#" * 70_000, "too large"),
    ],
    ids=lambda text: text[:30],
)
def test_what_a_file_may_not_do(project, text, message):
    (project / "gpud.toml").write_text(text)
    with pytest.raises(UsageError, match=f"gpud.toml: .*{message}"):
        find_preset(project)


def test_a_file_is_found_from_below_but_not_from_another_checkout(project):
    (project / "gpud.toml").write_bytes(b'\xef\xbb\xbfmax-price = 1\r\npush = "."\r\n')
    values = {"max_price": ["1"], "push": [f"{project} -> My Thesis"]}
    assert find_preset(project / "src").values == values
    (project / "src/.git").mkdir()
    assert find_preset(project / "src") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('budget = "off"', "loosen budget"),
        ("budget = 51", "loosen budget"),
        ('policy = "free"', "loosen budget"),
        ('before_stop = "true"', "its machines are this computer"),
        ('push = "src -> /tmp/x"', "its machines are this computer"),
        ('push = "src -> ./.bashrc"', "its machines are this computer"),
        ('vram = "lots"', "gpud.toml: vram"),
    ],
)
def test_what_a_file_may_not_ask_of_up(shared, project, text, message):
    (project / "gpud.toml").write_text(text)
    assert message in shared("up", "--yes", cwd=project, status=2).stderr
    assert shared.client.status() == []


def test_a_price_cap_in_a_file_only_ever_lowers_the_limit(shared, project):
    for cap, ceiling in ((100, "$0.3200/h"), (0.27, "$0.2700/h")):
        (project / "gpud.toml").write_text(f'gpu = "L4"\nmax_price = {cap}')
        assert f"up to {ceiling}" in shared("up", "--dry-run", cwd=project).stdout


@pytest.mark.slow
def test_up_alone_is_enough_and_flags_win(shared, project):
    (project / "src/train.py").write_text("print(1)")
    preset = 'gpu = "H100"\nfinished = "1m"\nbudget = 20\ndisk = 50\npush = ["src -> code"]\n'
    (project / "gpud.toml").write_text(preset)
    shown = shared("up", "--gpu", "L4", "--idle", "45m", "--yes", cwd=project / "src").stdout
    from_file = shown.partition(f"From {project}/gpud.toml:\n")[2].splitlines()[:-1]
    expected = ["budget = 20", "disk = 50", f"push = {project}/src -> code"]
    assert [line.strip() for line in from_file] == expected
    assert "45m after work ends" in shown
    assert shared.machine("my-thesis")["gpu"] == "L4"
    assert shared("ssh", "my-thesis", "cat code/train.py").stdout == "print(1)"

    (project / "gpud.toml").write_text("budget = 20\n")
    assert "already up" in shared("up", cwd=project).stdout
    (project / "gpud.toml").write_text("budget = 10\n")
    assert "Add --yes" in shared("up", cwd=project, status=2).stderr
    (project / "gpud.toml").write_text('name = "another"\nbudget = 10\n')
    assert "gpud.toml" not in shared("up", "my-thesis", cwd=project).stdout
    assert shared.client.set_policy("my-thesis", {})["in_force"]["budget"] == "20"
    shared("rm", "my-thesis", "--yes")
