"""Azure Blob Storage."""

import base64
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from email.utils import formatdate, parsedate_to_datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from gpud.clouds.azure.settings import AzureSettings
from gpud.clouds.errors import LoginFailed
from gpud.errors import GpudError, UsageError
from gpud.sync.buckets.azure_signing import DELEGATION_FIELDS, blob_sas, with_sas, with_shared_key
from gpud.sync.buckets.service import Authorize, Service, nanoseconds
from gpud.sync.places import BucketPlace
from gpud.util.logins import login_variables
from gpud.vm.sync.entries import FILE, Entry, Problem
from gpud.vm.sync.objects import with_metadata
from gpud.vm.sync.signing import AZURE_VERSION, with_bearer
from gpud.vm.sync.web import Refused, Request, with_headers

if TYPE_CHECKING:
    from obstore.store import AzureCredential, AzureStore

_CLOCK_SLACK_S = 900


class _Account(NamedTuple):
    name: str
    endpoint: str
    key: str
    sas: str


class BlobStorage(Service):
    cloud = "azure"
    metadata_prefix = "x-ms-meta-"
    rights_file = "azure-buckets.json"
    login_advice = "Run `az login`, as someone with the role Storage Blob Data Contributor."

    def __init__(self, place: BucketPlace, settings: AzureSettings) -> None:
        self._account = account = _find_account(place)
        super().__init__(account.endpoint, place.bucket, settings)
        self.is_vendor_service = ".blob.core." in self.endpoint
        self._token = None if account.key or account.sas else _tokens(settings)
        if account.sas:
            self.why_no_grant = "a SAS cannot be narrowed to these files"
            self.login_advice = (
                "Check that the SAS is current, and allows listing as well as this use."
            )
        elif account.key:
            self.login_advice = (
                f"Check that the key is a current one of the account {account.name}."
            )

    def authorize(self, request: Request) -> Request:
        request = with_headers(request, {"x-ms-version": AZURE_VERSION})
        if self._account.sas:
            return with_sas(request, self._account.sas)
        request.headers["x-ms-date"] = formatdate(usegmt=True)
        if self._account.key:
            return with_shared_key(request, self._account.name, self._account.key)
        return with_bearer(request, self._token()) if self._token else request

    def grant(self, path: str, keys: Sequence[str], writes: bool, lasts_s: int) -> Authorize:
        account, expiry = self._account, time_from_now(lasts_s)
        key, delegation = self._delegation_key(expiry) if self._token else (account.key, {})

        def authorize(request: Request) -> Request:
            blob = request.url.removeprefix(self.endpoint).partition("?")[0]
            sas = blob_sas(account.name, blob, "w" if writes else "r", expiry, key, delegation)
            return with_sas(request, sas) if key else request

        return authorize

    def store(self) -> "AzureStore | None":
        from obstore.store import AzureStore

        account, token = self._account, self._token
        if not (account.sas or account.key or token):
            return None

        def credential() -> "AzureCredential":
            if token:
                return {"token": token(), "expires_at": datetime.now(UTC) + timedelta(minutes=7)}
            if account.sas:
                return {"sas_token": parse_qsl(account.sas), "expires_at": None}
            return {"access_key": account.key, "expires_at": None}

        config: Any = {"account_name": account.name, "endpoint": self.endpoint}
        options = self.store_options()
        return AzureStore(self.bucket, config=config, credential_provider=credential, **options)

    def objects(self, prefix: str, page_size: int | None = None) -> Iterator[Entry]:
        query = {"restype": "container", "comp": "list", "include": "metadata", "prefix": prefix}
        if page_size:
            query["maxresults"] = str(page_size)
        for page in self._pages(query):
            yield from map(_entry, page.iterfind("Blobs/Blob"))

    def region(self) -> str | None:
        return None  # Blob Storage's API does not tell an account's region.

    def buckets(self) -> list[str]:
        pages = self._pages({"comp": "list"})
        return [f"az://{n.text}" for p in pages for n in p.iterfind("Containers/Container/Name")]

    def create(self, region: str | None) -> None:
        self.send(self.request("PUT", query={"restype": "container"}))

    def open_upload(self, key: str, entry: Entry) -> str:
        """Azure opens no upload, so this makes a prefix for block ids that no other has."""
        return os.urandom(8).hex()

    def uploaded_parts(self, key: str, upload: str) -> dict[int, str]:
        query = {"comp": "blocklist", "blocklisttype": "uncommitted"}
        blocks = self.ask(self.request("GET", key, query)).iterfind("UncommittedBlocks/Block/Name")
        by_text = {base64.b64decode(block.text or ""): block.text or "" for block in blocks}
        ours = upload.encode()
        return {int(t.removeprefix(ours)): id for t, id in by_text.items() if t.startswith(ours)}

    def abandon_upload(self, key: str, upload: str) -> None:
        """Azure drops loose blocks when the blob is next written, or after a week."""

    def part_request(self, key: str, upload: str, index: int) -> Request:
        block = base64.b64encode(f"{upload}{index:08}".encode()).decode()
        return self.request("PUT", key, {"comp": "block", "blockid": block})

    def finish_request(self, key: str, upload: str, entry: Entry) -> Request:
        headers = {**self.metadata(entry), **self.condition(entry)}
        return self.request("PUT", key, {"comp": "blocklist"}, headers)

    def put_request(self, key: str, entry: Entry) -> Request:
        return with_headers(super().put_request(key, entry), {"x-ms-blob-type": "BlockBlob"})

    def cannot_hold(self, key: str) -> str | None:
        if "\\" in key or "./" in f"{key}/":
            return "Azure changes a name that has a backslash or ends in a dot"
        return super().cannot_hold(key)

    def _pages(self, query: dict[str, str]) -> Iterator[Element]:
        while True:
            page = self.ask(self.request("GET", query=query))
            if page.tag != "EnumerationResults":
                raise Problem("the reply is not a listing")
            yield page
            if not (marker := page.findtext("NextMarker")):
                return
            query = {**query, "marker": marker}

    def _delegation_key(self, expiry: str) -> tuple[str, dict[str, str]]:
        start = time_from_now(-_CLOCK_SLACK_S)
        body = f"<KeyInfo><Start>{start}</Start><Expiry>{expiry}</Expiry></KeyInfo>"
        url = f"{self.endpoint}/?comp=userdelegationkey&restype=service"
        try:
            key = self.ask(Request("POST", url, {}), body.encode())
        except Refused as refusal:
            raise GpudError(
                f"Azure would not let this login sign for the machine: {refusal}. It needs the "
                "role Storage Blob Delegator on the account. --relay copies through this computer."
            ) from None
        fields = {name: key.findtext(tag, "") for name, tag in DELEGATION_FIELDS.items()}
        return key.findtext("Value", ""), fields


def time_from_now(seconds: float) -> str:
    return f"{datetime.now(UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def _tokens(settings: AzureSettings) -> Callable[[], str] | None:
    """Returns None if there is no login, and then only public buckets can be read."""
    from gpud.clouds.azure.login import Login

    options = {
        "proxies": {"https": settings.proxy} if settings.proxy else None,
        "connection_verify": settings.ca_bundle or True,
    }
    for_storage = replace(settings, management_url="https://storage.azure.com")
    login = Login(for_storage, login_variables(os.environ, "azure"), lambda: options)
    try:
        login.subscription()
    except LoginFailed:
        return None
    return login.token


def _entry(blob: Element) -> Entry:
    name = blob.findtext("Name", "")
    if blob.find("Name[@Encoded='true']") is not None:
        name = unquote(name)
    metadata = {field.tag.lower(): field.text or "" for field in blob.iterfind("Metadata/*")}
    fields = {field.tag: field.text or "" for field in blob.iterfind("Properties/*")}
    entry = Entry(
        f"{name}/" if metadata.get("hdi_isfolder") == "true" else name,
        FILE,
        int(fields["Content-Length"]),
        nanoseconds(parsedate_to_datetime(fields["Last-Modified"])),
        None,
        fields["Etag"].strip('"'),
        base64.b64decode(fields.get("Content-MD5", "")).hex(),
    )
    return with_metadata(entry, metadata)


def _find_account(place: BucketPlace) -> _Account:
    """Finds the account in the URL and in the variables that the `az` command reads."""

    def variable(*names: str) -> str:
        return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{n}") for n in names)), "").strip()

    pairs = (pair.partition("=") for pair in variable("CONNECTION_STRING").split(";"))
    text = {name.strip().lower(): value for name, _, value in pairs}
    endpoint = text.get("blobendpoint") or variable("SERVICE_ENDPOINT", "ENDPOINT")
    name = text.get("accountname") or variable("ACCOUNT", "ACCOUNT_NAME")
    if not name and ".blob." in endpoint:
        name = urlsplit(endpoint).netloc.partition(".")[0]
    key = text.get("accountkey") or variable("KEY", "ACCOUNT_KEY")
    sas = (text.get("sharedaccesssignature") or variable("SAS_TOKEN")).removeprefix("?")
    try:
        base64.b64decode(key, validate=True)
    except ValueError:
        raise UsageError("The Azure storage key is not base64. Copy it again, whole.") from None
    if place.account:
        is_meant = not place.sas and name in ("", place.account)
        key, sas = (key, sas) if is_meant else ("", place.sas)
        return _Account(place.account, place.endpoint, key, "" if key else sas)
    if not name:
        raise UsageError(
            "az:// needs a storage account. Set AZURE_STORAGE_ACCOUNT, "
            "or write https://ACCOUNT.blob.core.windows.net/CONTAINER/PATH."
        )
    usual = f"https://{name}.blob.{text.get('endpointsuffix', 'core.windows.net')}"
    return _Account(name, endpoint or usual, key, "" if key else sas)
