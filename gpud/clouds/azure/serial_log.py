"""A VM's serial log, which boot diagnostics keeps in blob storage."""

import time

from gpud.clouds.azure.compute import names_in
from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.failures import Denied
from gpud.clouds.errors import Invalid, NotFound

_LINK_LASTS_MINUTES = 10
_LINK_IS_USED_S = 5 * 60


class SerialLogs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Asking for a link draws on the VM's 12 reads a minute, and reading the log does not.
        self._links: dict[str, tuple[str, float]] = {}

    def read(self, vm_id: str) -> str:
        """Returns the end of the log, or "" if Azure has none."""
        link, made_at = self._links.pop(vm_id, ("", 0))
        if not 0 <= time.time() - made_at < _LINK_IS_USED_S:
            link, made_at = self._new_link(vm_id), time.time()
        if not link:
            return ""
        text = self._connection.download_tail(link)
        self._links[vm_id] = link, made_at
        return text

    def _new_link(self, vm_id: str) -> str:
        try:
            with self._connection.compute() as client:
                links = client.virtual_machines.retrieve_boot_diagnostics_data(
                    *names_in(vm_id), sas_uri_expiration_time_in_minutes=_LINK_LASTS_MINUTES
                )
        except Denied:
            raise
        except (NotFound, Invalid):
            return ""
        return links.serial_console_log_blob_uri or ""
