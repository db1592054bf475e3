"""HTTP with the user's proxy and certificates, and a deadline."""

from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter

from gpud.clouds.errors import OutcomeUnknown
from gpud.clouds.gcp.failures import from_transport
from gpud.clouds.gcp.settings import GcpSettings

Shape = TypeVar("Shape")

_TIMEOUTS_S = 5, 25  # to connect, and between bytes
_CONNECTIONS = 32


class Transport(requests.Session):
    def __init__(self, settings: GcpSettings) -> None:
        super().__init__()
        self._settings = settings
        self.headers["User-Agent"] = "gpud (gzip)"  # Google compresses only for such a name
        for scheme in ("https://", "http://"):
            self.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS))

    def request(self, method: str, url: str, **options: Any) -> requests.Response:  # type: ignore[override]
        # These go with each call, as environment variables would override the session's own.
        options |= {"timeout": _TIMEOUTS_S, "verify": self._settings.ca_bundle or True}
        if self._settings.proxy:
            options["proxies"] = dict.fromkeys(("http", "https"), self._settings.proxy)
        try:
            return super().request(method, url, **options)
        except OSError as error:
            raise from_transport(error, urlsplit(url).hostname or "an endpoint") from None


def decode(response: requests.Response, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(response.content, type=shape, strict=False)
    except msgspec.DecodeError as error:
        path = urlsplit(response.url).path
        raise OutcomeUnknown(f"GCP's reply from {path} could not be read: {error}.") from None
