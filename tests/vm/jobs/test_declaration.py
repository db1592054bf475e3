import os
from pathlib import Path

import pytest

from gpud.vm.jobs.declaration import find_declaration, is_a_package

PROJECT = '[project]\nname = "a"\nreadme = "README.md"\n'


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(files, encoding="utf-8"):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding)

    monkeypatch.chdir(tmp_path)
    return write


def digest():
    return find_declaration().digest()


def test_the_order_of_the_files(write):
    names = ["environment.yml", "environment.yaml", "uv.lock", "requirements.txt", "pyproject.toml"]
    write(dict.fromkeys(names, PROJECT))
    for name in names:
        assert find_declaration().file == name
        os.unlink(name)
    assert find_declaration() is None


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": f"{PROJECT}[tool.uv.sources]\n"},
        {"pyproject.toml": f"{PROJECT}[[tool.uv.index]]\n", "requirements.txt": "private"},
        {"pyproject.toml": f"{PROJECT}[tool]\nuv.sources.a.path = 'a'\n"},
        {"pyproject.toml": PROJECT, "uv.toml": ""},
        {"requirements.txt": "-e ./lib", "lib/pyproject.toml": f"{PROJECT}[tool.uv.sources]\n"},
    ],
)
def test_whatever_has_settings_for_uv_is_installed_by_it(write, files):
    write(files)
    assert find_declaration().kind == "uv"


def test_tool_settings_and_comments_declare_nothing(write):
    write({"pyproject.toml": "# [project]\n[tool.ruff]\n", "requirements.txt": "# none yet\n"})
    assert find_declaration() is None


def test_only_a_project_that_says_how_it_is_built_is_a_package(write):
    write({"pyproject.toml": PROJECT})
    assert not is_a_package()
    write({"pyproject.toml": f"{PROJECT}[build-system]\n"})
    assert is_a_package()


@pytest.mark.parametrize(
    ("file", "line", "changed"),
    [
        ("requirements.txt", "-r more/base.txt", "more/base.txt"),
        ("requirements.txt", "-rmore/base.txt # why", "more/pins"),
        ("requirements.txt", "--requirement=more/base.txt", "more/pins"),
        ("requirements.txt", '-r "two words.txt"', "two words.txt"),
        ("requirements.txt", "./more/a-1-py3-none-any.whl", "more/a-1-py3-none-any.whl"),
        ("requirements.txt", "--find-links wheels", "wheels/a-1-py3-none-any.whl"),
        ("requirements.txt", "-e .[train]", "setup.py"),
        ("requirements.txt", "./lib", "lib/pyproject.toml"),
        ("environment.yml", "  - pip:\n    - -r file:more/base.txt", "more/pins"),
        ("pyproject.toml", PROJECT + 'dependencies = {file = ["more/base.txt"]}', "more/pins"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_digest_follows_what_is_installed_and_not_the_code(
    write, file, line, changed, encoding
):
    write({changed: "", "more/base.txt": "-c pins\n-r base.txt"})
    write({file: f"{line}\r\n"}, encoding)
    before = digest()
    write({"train.py": "new", "lib/code.py": "new", "README.md": "new"})
    assert digest() == before
    write({changed: "new"})
    assert digest() != before
