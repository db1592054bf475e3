import time
from contextlib import nullcontext

import pytest


@pytest.fixture(autouse=True)
def quick_and_in_colour(monkeypatch):
    monkeypatch.setattr("tui.app.TICK_S", 0.05)
    monkeypatch.setattr("tui.feed.FIRST_RETRY_S", 0.05)
    monkeypatch.setattr("tui.fetch.DEBOUNCE_S", 0.01)
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def terminal(monkeypatch, capfd, tmp_path):
    """Lets a headless app hand over to a command. Gives what has been printed since last time."""
    monkeypatch.setattr("tui.app.GpudApp.suspend", lambda app: nullcontext())
    monkeypatch.setenv("HOME", str(tmp_path))
    return lambda: "".join(capfd.readouterr())
