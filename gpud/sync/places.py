"""Reads what the user typed as a source or a destination."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from gpud.errors import UsageError
from gpud.vm.sync.entries import is_safe_name

CLOUD_OF_SCHEME = {"s3": "aws", "gs": "gcp", "az": "azure"}
_FORMS = "s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH or Azure's https form"


class FolderPlace(NamedTuple):
    path: str


class MachinePlace(NamedTuple):
    machine: str
    path: str


class BucketPlace(NamedTuple):
    cloud: str
    bucket: str  # This is empty if the URL names only the cloud, as s3:// does.
    path: str
    account: str = ""  # This field and the next two come from Azure's https form.
    endpoint: str = ""
    sas: str = ""


Place = FolderPlace | MachinePlace | BucketPlace


def parse_place(text: str) -> Place:
    if not text:
        raise UsageError("An empty path names nothing. Write . for the current folder.")
    if re.match(r"\w+://", text):
        return parse_bucket(text)
    if re.match("(s3|gs|az|https):/", text, re.IGNORECASE):
        raise UsageError(f"{shown(text)} lacks a slash. Write {_FORMS}.")
    if named := re.fullmatch(r"([\w-]+):(.*)", text, re.DOTALL):
        return MachinePlace(named[1], named[2] or ".")
    if re.match(r"[\w.-]+@[\w.-]+:", text):
        raise UsageError(f"Write a machine as NAME:PATH, with no user, or a folder as ./{text}.")
    return FolderPlace(os.path.expanduser(text))


def parse_bucket(text: str, needs_name: bool = True) -> BucketPlace:
    scheme, separator, rest = text.strip().partition("://")
    if separator and scheme.lower() in CLOUD_OF_SCHEME:
        bucket, _, path = rest.partition("/")
        place = BucketPlace(CLOUD_OF_SCHEME[scheme.lower()], bucket, path)
    else:
        place = _parse_azure_url(text.strip())
    if not re.fullmatch(r"[\w$][\w.-]*", place.bucket, re.ASCII) and (place.bucket or needs_name):
        raise UsageError(f"{shown(text)} does not name a bucket. Write {_FORMS}.")
    if place.cloud == "azure" and "sig=" in place.path:
        raise UsageError("A SAS goes with Azure's https form, or in AZURE_STORAGE_SAS_TOKEN.")
    if place.path and not is_safe_name(place.path.removesuffix("/")):
        raise UsageError(f"{shown(text)} has an empty, . or .. part in its path.")
    return place


def check_can_bill_requester(*places: Place | None) -> None:
    buckets = [place for place in places if isinstance(place, BucketPlace) and place.bucket]
    if all(place.cloud == "azure" for place in buckets):
        raise UsageError("--requester-pays needs a bucket at s3:// or gs://.")


def shown(text: str) -> str:
    """Returns an end's text for display, without any SAS, which is a secret."""
    return text.partition("?")[0] if ":/" in text else text


def _parse_azure_url(text: str) -> BucketPlace:
    try:
        url = urlsplit(text)
    except ValueError:
        url = urlsplit("")
    host, path = url.hostname or "", unquote(url.path).removeprefix("/")
    if url.scheme == "https" and ".blob." in host:
        account, endpoint = host.partition(".")[0], f"https://{url.netloc}"
    elif url.scheme in ("http", "https") and host in ("127.0.0.1", "localhost"):
        account, _, path = path.partition("/")  # Azure's emulator has the account in the path.
        endpoint = f"{url.scheme}://{url.netloc}/{account}"
    else:
        raise UsageError(f"{shown(text)} is not a bucket. Write {_FORMS}.")
    container, _, path = path.partition("/")
    return BucketPlace("azure", container, path, account, endpoint, url.query)
