"""Changing labels. Google replaces them whole, and refuses if they have changed since the read."""

import base64
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.failures import Stale
from gpud.clouds.tags import Labels

# This label holds the login name of an adopted VM, also on its disk and images. The name is in base
# 32, as a label takes no dot or capital.
LOGIN_KEY = "gpud-login"
LOGIN_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}"
CHANGE_WAIT_S = 25
_TRIES = 3


def afresh_if_stale(read_and_write: Callable[[], None]) -> None:
    for _ in range(_TRIES - 1):
        with suppress(Stale):
            return read_and_write()
    return read_and_write()


def relabel(api: Api, path: str, change: Callable[[Labels], Labels]) -> None:
    def attempt() -> None:
        found = api.get(path, wire.Labelled)
        if (labels := change(found.labels)) != found.labels:
            body = {"labels": labels, "label_fingerprint": found.label_fingerprint}
            api.complete("set_labels", path, body, CHANGE_WAIT_S)

    afresh_if_stale(attempt)


def login_label(user: str | None) -> Labels:
    return {LOGIN_KEY: base64.b32encode(user.encode()).decode().rstrip("=").lower()} if user else {}


def login_in(labels: Mapping[str, str]) -> str | None:
    text = labels.get(LOGIN_KEY, "")
    with suppress(ValueError):
        user = base64.b32decode(text + "=" * (-len(text) % 8), casefold=True).decode()
        return user if re.fullmatch(LOGIN_NAME, user) else None
    return None
