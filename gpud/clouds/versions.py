"""Identifies the settings and login under which a cloud's prices were cached."""

import hashlib
from collections.abc import Mapping

import msgspec

from gpud.clouds.settings import RegionSettings
from gpud.util.logins import without_secrets


def prices_version(settings: RegionSettings, login: Mapping[str, str]) -> str:
    chosen = msgspec.json.encode([settings, without_secrets(login)], order="sorted")
    return hashlib.sha256(chosen).hexdigest()[:16]
