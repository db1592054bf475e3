"""The part of an instance's metadata where EC2 Instance Connect leaves the keys that it sends."""

import time

from tests.emulators.aws.metadata import Metadata

KEY_LASTS_S = 60
_ACTIVE_KEYS = "latest/meta-data/managed-ssh-keys/active-keys/{}/"


class MetadataWithKeys(Metadata):
    def __init__(self, needs_token):
        super().__init__(needs_token)
        self._sent = []

    def add_key(self, user, public_key):
        self._sent.append((_ACTIVE_KEYS.format(user), public_key, int(time.time()) + KEY_LASTS_S))

    def answer(self, method, path, headers):
        status, body = super().answer(method, path, headers)
        entries = [
            f"#Timestamp={until}\n#Instance={self.instance.id}\n{key}\nc2lnbmF0dXJl\n"
            for place, key, until in self._sent
            if place == path and until > time.time()
        ]
        return (200, "\n".join(entries).encode()) if entries and status == 404 else (status, body)
