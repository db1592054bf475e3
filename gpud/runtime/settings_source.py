"""Holds the settings in force. An edit applies at once, and a broken one keeps the last good."""

import contextlib
import os
from pathlib import Path

from gpud.errors import UsageError
from gpud.runtime.events import Topic
from gpud.settings import Settings
from gpud.settings.reading import load_settings
from gpud.store.database import Store
from gpud.store.identity import Identity
from gpud.util.owners import unique_owner


class SettingsSource:
    def __init__(self, path: Path, store: Store, identity: Identity) -> None:
        self.path = path
        self.last_good = store.recall("settings", Settings) or Settings()
        self.clouds_changed: Topic[[]] = Topic()
        self.changed: Topic[[]] = Topic()
        self._store = store
        self._identity = identity
        if (picked := store.recall("owner", str)) and not identity.facts.owner:
            identity.facts.owner = picked
            identity.save()
        self._stamp: object = None
        with contextlib.suppress(UsageError):
            self.current()

    def current(self) -> Settings:
        """Raises `UsageError` for as long as the file is wrong."""
        stamp = _stamp(self.path)
        if stamp != self._stamp:
            earlier, self.last_good = self.last_good, load_settings(self.path)
            self._stamp = stamp
            self._store.remember("settings", self.last_good)
            if earlier.clouds != self.last_good.clouds:
                self.clouds_changed.publish()
            self.changed.publish()
        return self.last_good

    def owner(self) -> str:
        """Returns the configured owner, or else one that this home picks once and keeps."""
        if not self.known_owner():
            self._store.remember("owner", owner := unique_owner())
            self._identity.note_new_owner(owner)
            self._identity.facts.owner = owner
            self._identity.save()
        return self.known_owner()

    def known_owner(self) -> str:
        return self.last_good.owner or self._identity.facts.owner


def _stamp(path: Path) -> object:
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_size, status.st_mtime_ns
