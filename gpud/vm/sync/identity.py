"""Authorizes requests with the identity that the user attached to the VM."""

from __future__ import annotations

import json
import threading
import time
from email.utils import formatdate
from typing import Any

from gpud.vm.common.host import Host, read_launch
from gpud.vm.common.metadata import metadata_url
from gpud.vm.sync.entries import Broken, Problem
from gpud.vm.sync.signing import AZURE_VERSION, AwsKeys, aws_signer, with_bearer
from gpud.vm.sync.web import HttpClient, Request, with_headers

_REUSE_S = 60  # This is safe, as metadata services renew credentials minutes before they expire.
_GOOGLE_TOKEN = "/computeMetadata/v1/instance/service-accounts/default/token"
_AZURE_TOKEN = (
    "/metadata/identity/oauth2/token?api-version=2018-02-01&resource=https://storage.azure.com/"
)
_AWS_ROLES = "/latest/meta-data/iam/security-credentials/"


class Identity:
    def __init__(self, cloud: str, region: str) -> None:
        host = Host.from_environment()
        launch = read_launch(host)
        self._cloud = cloud
        self._region = region
        self._metadata_url = metadata_url(host, launch) if launch else ""
        self._web = HttpClient()
        self._lock = threading.Lock()
        self._credentials: Any = None
        self._fetched_at = 0.0

    def authorize(self, request: Request) -> Request:
        with self._lock:
            if time.time() > self._fetched_at + _REUSE_S:
                self._credentials, self._fetched_at = self._fetch(), time.time()
            given = self._credentials
        if self._cloud == "aws":
            keys = AwsKeys(given["AccessKeyId"], given["SecretAccessKey"], given.get("Token"))
            return aws_signer(keys, self._region).signed(request, 3600)
        if self._cloud == "azure":
            now = formatdate(usegmt=True)
            request = with_headers(request, {"x-ms-version": AZURE_VERSION, "x-ms-date": now})
        return with_bearer(request, given["access_token"])

    def _fetch(self) -> Any:
        if not self._metadata_url:
            raise Broken("the machine has no metadata service that gpud knows of")
        try:
            if self._cloud == "gcp":
                return json.loads(self._ask("GET", _GOOGLE_TOKEN, {"Metadata-Flavor": "Google"}))
            if self._cloud == "azure":
                return json.loads(self._ask("GET", _AZURE_TOKEN, {"Metadata": "true"}))
            life = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
            token = {"X-aws-ec2-metadata-token": self._ask("PUT", "/latest/api/token", life)}
            role = self._ask("GET", _AWS_ROLES, token)
            return json.loads(self._ask("GET", _AWS_ROLES + role, token))
        except Problem as problem:
            raise Broken(f"the machine has no identity attached: {problem}") from None

    def _ask(self, method: str, path: str, headers: dict[str, str]) -> str:
        reply = self._web.send(Request(method, self._metadata_url + path, headers))
        return reply.body.decode().strip()
