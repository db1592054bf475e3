"""Remembers each unfinished upload in parts, so that a later sync can carry on with it."""

import hashlib
import json
import os
from pathlib import Path

from gpud.sync.buckets.service import Service
from gpud.util.files import write_atomically
from gpud.vm.sync.entries import Entry
from gpud.vm.sync.web import Refused


class Uploads:
    def __init__(self, service: Service, folder: Path) -> None:
        self._service = service
        self._folder = folder
        self.ids: dict[str, str] = {}  # This maps each key to the id of its upload.

    def resume(self, key: str, entry: Entry) -> dict[int, str]:
        """Continues or starts the upload of this version of the file. Returns the parts it has."""
        version = [entry.name, entry.size, entry.stamp]
        try:
            upload, earlier_version = json.loads(self._path(key).read_bytes())
            if earlier_version == version:
                self.ids[key] = upload
                return self._service.uploaded_parts(key, upload)
            self._service.abandon_upload(key, upload)
        except (FileNotFoundError, Refused):
            pass  # No upload was begun, or the bucket has cleared it.
        self.ids[key] = self._service.open_upload(key, entry)
        write_atomically(self._path(key), json.dumps([self.ids[key], version]).encode())
        return {}

    def forget(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        url = f"{self._service.endpoint}/{self._service.bucket}/{key}"
        return self._folder / hashlib.sha256(os.fsencode(url)).hexdigest()[:32]
