import json

import pytest

from gpud.errors import UsageError
from gpud.remote.setup_command import check_recipe, digest, read_state, setup_command
from gpud.settings.recipe import Recipe

GOOD = {
    "apt": ["g++", " ffmpeg ", "python3.12-venv", "libc6:i386", "vim=2:9.1-1~a", "git/noble"],
    "pip": [
        *("torch", "torch==2.6.*", "jax[cuda12]", "numpy >= 1.26, < 3", "torch==2.6.0+cu124"),
        *("git+https://example.org/a.git@v1", "a @ https://example.org/a.whl"),
        "a; python_version < '3.12'",
    ],
    "conda": ["python=3.12", "nvidia::cuda-nvcc", "numpy >=1.8,<2", "numpy 1.8.*", "a=2.*=cuda*"],
}
BAD = ["", "two words", "--index-url=x", "-r", "a;b$(c)", "`id`", "a\nb", "é", "./a", "a" * 600]


def line(**changes):
    state = {"state": "done", "phase": "done", "log": [], "offset": 0} | changes
    return f"gpud-setup: {json.dumps(state)}\n"


def test_packages_as_people_write_them_are_accepted():
    assert "python3" in setup_command(Recipe(**GOOD), True, "run", 0)


@pytest.mark.parametrize("manager", GOOD)
def test_what_is_no_package_is_refused(manager):
    for name in [*BAD, *(["openssh-server-"] if manager == "apt" else [])]:
        with pytest.raises(UsageError, match=f"{manager} list is not a package"):
            check_recipe(Recipe(**{manager: (name,)}))


@pytest.mark.parametrize(("piece", "reason"), [("a\0", "NUL"), ("a" * 40, "32 KB")])
def test_a_script_that_cannot_be_sent_is_refused(piece, reason):
    with pytest.raises(UsageError, match=reason):
        setup_command(Recipe(script=piece * 1000), False, "run", 0)


def test_the_digest_follows_the_meaning():
    same = [Recipe(apt=("git",), script="a\nb"), Recipe(apt=(" git",), script="\r\na\r\nb\r\n")]
    assert digest(same[0]) == digest(same[1])
    others = [Recipe(**{name: ("a",)}) for name in GOOD]
    others += [Recipe(**{name: "a"}) for name in ("base", "script", "check")]
    assert len({digest(recipe) for recipe in [*others, Recipe()]}) == 7


def test_a_state_is_found_after_a_greeting_and_made_printable():
    state = read_state("Welcome\n" + line(phase="a\x07b", log=["\x1b[2Jc\x9b"], offset=7))
    assert (state.phase, state.log, state.offset) == ("ab", ["c"], 7)


def test_anything_else_is_no_state():
    wrong = [line(state="ready"), line(offset=-1), line(log=["a"] * 500), line(phase="a" * 5000)]
    deep = 'gpud-setup: {"x": ' + "[" * 60_000
    for output in ["", "sudo: a password is required\n", line()[:30], deep, *wrong]:
        with pytest.raises(ValueError, match="the set-up"):
            read_state(output)
