"""Hands out boto3 clients to any thread, and keeps up with a login that expires or changes."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from botocore.exceptions import BotoCoreError, ClientError, UnknownRegionError

from gpud.clouds.aws.failures import code_of, explain, kind_of
from gpud.clouds.aws.settings import AwsSettings
from gpud.clouds.errors import CloudError, Invalid, LoginFailed, Throttled
from gpud.clouds.versions import prices_version
from gpud.errors import suggestion

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client as EC2Client
    from mypy_boto3_iam import IAMClient
    from mypy_boto3_pricing import PricingClient
    from mypy_boto3_ssm import SSMClient

    from gpud.clouds.aws.session import LoginSession
else:
    EC2Client = Any  # The type stubs are installed only for development.


class Connection:
    """Inside `with connection.ec2(region) as ec2:`, the SDK's errors become `CloudError`s."""

    _session: "LoginSession"  # made by the first `_access_key`

    def __init__(self, settings: AwsSettings, folder: Path, login: Mapping[str, str]) -> None:
        self.settings = settings
        self.folder = folder  # for cache files
        self.version = prices_version(settings, login)
        self._login = login
        self._lock = threading.RLock()
        self._clients: dict[tuple[str, str], Any] = {}
        # The versions of the login files when last read. None forces a new read.
        self._files_read: object = None
        self._secrets: list[str] = []
        self._account: str | None = None
        self._account_key: str | None = None  # the access key from which `_account` was learned

    def account(self) -> str:
        with self._lock:
            self._identify(self._access_key())
            assert self._account
            return self._account

    def home_region(self) -> str:
        with self._lock:
            self._access_key()
            return self._session.home_region

    def custom_endpoint(self) -> str:
        """Returns the EC2 endpoint that the user chose, or "" for AWS's own."""
        with self._lock:
            self._access_key()
            return self._session.endpoint_url("ec2") or ""

    def download(self, url: str) -> bytes:
        """Downloads a public file. The request carries no credential."""
        with self._lock:
            self._access_key()
            download = self._session.downloader()
        try:
            return download(url)
        except (BotoCoreError, ValueError) as error:
            raise Throttled(str(error)) from None

    def ec2(self, region: str) -> AbstractContextManager[EC2Client]:
        return self.using("ec2", region)

    def ssm(self, region: str) -> "AbstractContextManager[SSMClient]":
        return self.using("ssm", region)

    def iam(self, region: str) -> "AbstractContextManager[IAMClient]":
        return self.using("iam", region)

    def price_list(self) -> "AbstractContextManager[PricingClient]":
        return self.using("pricing", "us-east-1")  # it serves the prices of every region

    @contextmanager
    def using(self, service: str, region: str) -> Iterator[Any]:
        with self._lock:
            key = self._access_key()
            # In another account, a listing would say that every instance is gone.
            if before := self._account:
                self._identify(key)
                if self._account != before:
                    raise LoginFailed(
                        f"The AWS login now opens account {self._account}, not {before}. "
                        + self._session.renewal_advice()
                    )
            client = self._client(service, region)
        try:
            yield client
        except _sdk_errors() as error:
            if code_of(error) == "AuthFailure" and self._is_accepted_elsewhere():
                raise Invalid(
                    f"AWS accepts the login, but not in {region}. If the account has not enabled "
                    f"that region, run `aws account enable-region --region-name {region}`."
                ) from None
            raise self._failure(kind_of(error), explain(error, region)) from None

    def _access_key(self) -> str:
        """Fetches credentials now, so that a failure to do so is not taken for the call's own."""
        if self._files_read is None or self._files_read != self._file_versions():
            from gpud.clouds.aws.session import LoginSession  # loads boto3

            self._session = LoginSession(self.settings, self._login)
            self._clients = {}
            self._files_read = self._file_versions()
        try:
            frozen = self._session.current_keys()
        except CloudError as error:
            self._files_read = None  # A new session tries again at once, where this one would wait.
            raise type(error)(self._without_secrets(str(error))) from None
        if not (frozen and frozen.access_key):
            raise self._failure(LoginFailed, "No AWS login was found.")
        self._secrets = [part for part in frozen[:3] if part]
        return frozen.access_key

    def _identify(self, key: str) -> None:
        if key != self._account_key:
            region = self._session.home_region
            try:
                self._account = self._client("sts", region).get_caller_identity()["Account"]
            except _sdk_errors() as error:
                raise self._failure(kind_of(error), explain(error, region)) from None
            self._account_key = key

    def _is_accepted_elsewhere(self) -> bool:
        """EC2 refuses a good login in a region that is not enabled just as it refuses a bad one."""
        with self._lock:
            sts = self._client("sts", self._session.home_region)
        try:
            sts.get_caller_identity()
        except _sdk_errors():
            return False
        return True

    def _client(self, service: str, region: str) -> Any:
        if (service, region) not in self._clients:
            try:
                self._session.get_partition_for_region(region)
                client = self._session.boto3.client(service, region)  # type: ignore[call-overload]
            except UnknownRegionError:
                nearest = suggestion(region, self._session.get_available_regions("ec2"))
                raise Invalid(f"AWS has no region {region!r:.60}.{nearest}") from None
            except (BotoCoreError, ValueError) as error:
                self._files_read = None
                raise Invalid(f"The AWS settings cannot be used: {error}") from None
            self._clients[service, region] = client
        return self._clients[service, region]

    def _failure(self, kind: type[CloudError], message: str) -> CloudError:
        with self._lock:
            if kind is LoginFailed:
                message += " " + self._session.renewal_advice()
                self._files_read = None
            return kind(self._without_secrets(message))

    def _without_secrets(self, message: str) -> str:
        """AWS quotes the request, session token included, when a signature does not match."""
        for secret in self._secrets:
            message = message.replace(secret, "[hidden]")
        return message

    def _file_versions(self) -> list[tuple[int, int, int]]:
        found = (os.stat(path) for path in self._session.files if os.path.isfile(path))
        return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in found]


class Connected:
    """The base of the parts of the adapter that hold nothing but the connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection


def _sdk_errors() -> tuple[type[Exception], ...]:
    from botocore.parsers import ResponseParserError  # loads most of botocore

    # A reply that lacks a field raises LookupError.
    return BotoCoreError, ClientError, ResponseParserError, LookupError
