"""What some tests need from outside the project. CI sets GPUD_TESTS_REQUIRE_PROGRAMS."""

import os
import shutil
from pathlib import Path

import pytest

REFERENCE_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def reference_file(name):
    """Returns a file of real cloud replies, kept outside the project, or skips the test."""
    path = REFERENCE_DATA / name
    if not path.exists():
        pytest.skip(f"the reference data is not beside the checkout (../shared/data/{name})")
    return path


def program(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/usr/local/sbin")
    if path is None:
        report = pytest.fail if os.environ.get("GPUD_TESTS_REQUIRE_PROGRAMS") else pytest.skip
        report(f"{name} is not installed")
    return path
