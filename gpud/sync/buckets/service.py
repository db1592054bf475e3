"""The requests that differ from one cloud's buckets to the next.

obstore moves small objects. It cannot resume an upload, sign its parts, make a bucket, or list a
key such as `a//b` or `folder/` as it is, so those requests are made here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from xml.etree import ElementTree

from gpud.clouds.settings import CloudSettings
from gpud.errors import UsageError
from gpud.vm.sync.entries import Entry, Expired
from gpud.vm.sync.objects import metadata_of
from gpud.vm.sync.signing import encode_query
from gpud.vm.sync.web import HttpClient, Refused, Reply, Request

if TYPE_CHECKING:
    from obstore.store import ObjectStore

OWN_REQUEST_S = 3600

Authorize = Callable[[Request], Request]


class Service(ABC):
    cloud: str
    metadata_prefix: str
    rights_file: str  # This file is in docs/permissions.
    is_vendor_service: bool  # This is False for a compatible service, such as MinIO.
    login_advice: str
    why_no_grant = ""  # This is set if the login cannot give a VM access to only some objects.

    def __init__(self, endpoint: str, bucket: str, settings: CloudSettings) -> None:
        if endpoint and not endpoint.startswith(("http://", "https://")):
            raise UsageError(f"The endpoint {endpoint} must start with https:// or http://.")
        self.endpoint = endpoint.rstrip("/")
        self.bucket = bucket
        self.web = HttpClient(settings.proxy, settings.ca_bundle)
        self.payer = ""  # This names who pays, once the user has agreed to requester-pays.
        self._payer_headers: dict[str, str] = {}

    @abstractmethod
    def authorize(self, request: Request) -> Request:
        """Adds the user's login to a request, which must then stay on this computer."""

    @abstractmethod
    def grant(self, path: str, keys: Sequence[str], writes: bool, lasts_s: int) -> Authorize:
        """Authorizes a VM's requests for these keys, which are at or below `path`."""

    @abstractmethod
    def store(self) -> "ObjectStore | None":
        """Gives obstore an explicit login, as it would otherwise ask a metadata address."""

    @abstractmethod
    def objects(self, prefix: str, page_size: int | None = None) -> Iterator[Entry]:
        """Lists objects by their whole keys, in order. A listing that is cut short raises."""

    @abstractmethod
    def region(self) -> str | None: ...

    @abstractmethod
    def buckets(self) -> list[str]:
        """Returns the URL of each bucket in the account."""

    @abstractmethod
    def create(self, region: str | None) -> None:
        """Creates the bucket, with no public access."""

    @abstractmethod
    def open_upload(self, key: str, entry: Entry) -> str:
        """Starts a multipart upload, and returns its id."""

    @abstractmethod
    def uploaded_parts(self, key: str, upload: str) -> dict[int, str]:
        """Returns the tag of each part that has arrived, by its index from 0."""

    @abstractmethod
    def abandon_upload(self, key: str, upload: str) -> None: ...

    @abstractmethod
    def part_request(self, key: str, upload: str, index: int) -> Request: ...

    @abstractmethod
    def finish_request(self, key: str, upload: str, entry: Entry) -> Request: ...

    def agree_to_pay(self) -> None:
        """Accepts a requester-pays bucket's charges, in the clouds that have such buckets."""
        return

    def put_request(self, key: str, entry: Entry) -> Request:
        return self.request("PUT", key, headers={**self.metadata(entry), **self.condition(entry)})

    def cannot_hold(self, key: str) -> str | None:
        """Returns the reason, if no object can have this key."""
        if any(char < " " or char == "\x7f" or "\ud800" <= char <= "\udfff" for char in key):
            return "its name has a control character or is not UTF-8, which a bucket cannot hold"
        return "its name is longer than a bucket allows" if len(key.encode()) > 1024 else None

    def metadata(self, entry: Entry) -> dict[str, str]:
        return {self.metadata_prefix + name: text for name, text in metadata_of(entry).items()}

    def condition(self, entry: Entry) -> dict[str, str]:
        if entry.replaces is None:
            return {}
        return {"If-Match": f'"{entry.replaces}"'} if entry.replaces else {"If-None-Match": "*"}

    def request(
        self,
        method: str,
        key: str = "",
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Request:
        path = quote(f"{self.bucket}/{key}" if key else self.bucket)
        url = f"{self.endpoint}/{path}" + (f"?{encode_query(query)}" if query else "")
        return Request(method, url, {**self._payer_headers, **(headers or {})})

    def send(self, request: Request, body: bytes = b"") -> Reply:
        send = self.web.send if request.method == "GET" else self.web.change
        return send(self.authorize(request), body)

    def ask(self, request: Request, body: bytes = b"") -> ElementTree.Element:
        return self.web.ask(self.authorize(request), body)

    def explain(self, error: Exception) -> str:
        status = error.reply.status if isinstance(error, Refused) else None
        if status == 403:
            rights = f"gpud's docs/permissions/{self.rights_file} lists the rights."
            return f"{error}. {self.login_advice} {rights}"
        if status == 401 or isinstance(error, Expired):
            return f"{error}. {self.login_advice}"
        if status == 404:
            return f"{error}. `gpud bucket ls` lists buckets, and `gpud bucket create` makes one."
        return f"{error}."

    def store_options(self) -> dict[str, Any]:
        client: dict[str, Any] = {
            "allow_http": self.endpoint.startswith("http:"),
            "timeout": "30m",  # A slow transfer is fine, as `read_timeout` ends one that stalls.
            "read_timeout": "2m",
        }
        if self.web.proxy:
            client["proxy_url"] = self.web.proxy
        if self.web.ca_bundle:
            with open(self.web.ca_bundle, "rb") as file:
                client["root_certificate"] = file.read()
        retries = {"max_retries": 6, "retry_timeout": timedelta(minutes=3)}
        return {"client_options": client, "retry_config": retries}


def nanoseconds(moment: datetime) -> int:
    return int(moment.timestamp()) * 10**9
