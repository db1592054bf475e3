"""Azure's Shared Key, and a SAS for one blob.

obstore's own SAS signs a name as it is escaped in the URL, and is refused for one with a space.
"""

import base64
import hmac
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from gpud.vm.sync.signing import AZURE_VERSION, encode_query
from gpud.vm.sync.web import Request, with_headers

# These map a SAS's fields to a delegation key's XML tags, in the order that is signed.
DELEGATION_FIELDS = {
    "skoid": "SignedOid",
    "sktid": "SignedTid",
    "skt": "SignedStart",
    "ske": "SignedExpiry",
    "sks": "SignedService",
    "skv": "SignedVersion",
}
_SIGNED_HEADERS = (
    *("content-encoding", "content-language", "content-length", "content-md5", "content-type"),
    *("date", "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"),
)


def with_shared_key(request: Request, account: str, key: str) -> Request:
    url = urlsplit(request.url)
    headers = {name.lower(): value for name, value in request.headers.items()}
    if headers.get("content-length") == "0":
        del headers["content-length"]
    lines = [
        request.method,
        *(headers.get(name, "") for name in _SIGNED_HEADERS),
        *(f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-ms-")),
        f"/{account}{url.path}",
        *(f"{name}:{value}" for name, value in sorted(parse_qsl(url.query, True))),
    ]
    return with_headers(request, {"Authorization": f"SharedKey {account}:{_sign(key, lines)}"})


def with_sas(request: Request, sas: str) -> Request:
    return request._replace(url=f"{request.url}{'&' if '?' in request.url else '?'}{sas}")


def blob_sas(
    account: str, path: str, permission: str, expiry: str, key: str, delegation: Mapping[str, str]
) -> str:
    """`path` is the URL's, from the container on. `delegation` is empty for an account key."""
    grantor = [*delegation.values(), "", "", ""] if delegation else [""]
    resource = f"/blob/{account}{unquote(path)}"
    lines = [permission, "", expiry, resource, *grantor, "", "", AZURE_VERSION, "b", *[""] * 7]
    fields = {"sp": permission, "se": expiry, "sv": AZURE_VERSION, "sr": "b", **delegation}
    return encode_query({**fields, "sig": _sign(key, lines)})


def _sign(key: str, lines: list[str]) -> str:
    digest = hmac.digest(base64.b64decode(key), "\n".join(lines).encode(), "sha256")
    return base64.b64encode(digest).decode()
