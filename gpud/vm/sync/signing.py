"""Version 4 signed URLs, which S3 and Cloud Storage build in the same way."""

from __future__ import annotations

import hashlib
import hmac
import time
from typing import Callable, Mapping, NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

from gpud.vm.sync.web import Request, with_headers

AZURE_VERSION = "2023-11-03"


class AwsKeys(NamedTuple):
    key_id: str
    secret: str
    token: str | None = None


class Signer(NamedTuple):
    prefix: str  # Each query parameter starts with this, as in X-Amz-.
    algorithm: str
    key_id: str
    scope: str  # This is the credential scope, without its date.
    sign: Callable[[str, bytes], bytes]  # This takes the whole scope and the text to sign.
    token: str | None = None

    def signed(self, request: Request, lasts_s: int) -> Request:
        url = urlsplit(request.url)
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{now[:8]}/{self.scope}"
        lowered = [(name.lower(), value) for name, value in request.headers.items()]
        headers = sorted([("host", url.netloc), *lowered])
        names = ";".join(name for name, _ in headers)
        fields = {
            "Algorithm": self.algorithm,
            "Credential": f"{self.key_id}/{scope}",
            "Date": now,
            "Expires": str(lasts_s),
            "SignedHeaders": names,
            **({"Security-Token": self.token} if self.token else {}),
        }
        prefixed = {self.prefix + name: value for name, value in fields.items()}
        query = encode_query({**dict(parse_qsl(url.query, keep_blank_values=True)), **prefixed})
        listed = "".join(f"{name}:{value}\n" for name, value in headers)
        canonical = [request.method, url.path or "/", query, listed, names, "UNSIGNED-PAYLOAD"]
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        signature = self.sign(scope, "\n".join([self.algorithm, now, scope, digest]).encode())
        address = f"{url.scheme}://{url.netloc}{url.path}"
        return request._replace(url=f"{address}?{query}&{self.prefix}Signature={signature.hex()}")


def aws_signer(keys: AwsKeys, region: str) -> Signer:
    def sign(scope: str, text: bytes) -> bytes:
        key = f"AWS4{keys.secret}".encode()
        for step in [*scope.encode().split(b"/"), text]:
            key = hmac.digest(key, step, "sha256")
        return key

    scope = f"{region}/s3/aws4_request"
    return Signer("X-Amz-", "AWS4-HMAC-SHA256", keys.key_id, scope, sign, keys.token)


def encode_query(fields: Mapping[str, str]) -> str:
    return "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(fields.items()))


def with_bearer(request: Request, token: str) -> Request:
    return with_headers(request, {"Authorization": f"Bearer {token}"})
