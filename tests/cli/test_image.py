from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from gpud.cli import image


def run(monkeypatch, command, **methods):
    monkeypatch.setattr(image, "Client", lambda: SimpleNamespace(**methods))
    return CliRunner().invoke(image.image, command.split())


@pytest.mark.parametrize("command", ["copy troch west", "rm troch"])
def test_an_unknown_image_is_named_before_anything_is_confirmed(monkeypatch, command):
    error = str(run(monkeypatch, command, images=lambda: [{"name": "torch"}]).exception)
    assert 'No image is called "troch"' in error and "torch" in error


def test_a_build_that_has_failed_is_not_shown_as_saving(monkeypatch):
    asked = {"id": "i1", "name": "torch", "state": "building"}
    failed = {**asked, "state": "failed", "failure": "pip failed"}
    result = run(monkeypatch, "build torch", built_image=lambda *_: asked, images=lambda: [failed])
    assert (str(result.exception), "saving" in result.output) == ("pip failed", False)
