"""Amazon S3, and services that speak its protocol."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from gpud.clouds.aws.session import LoginSession
from gpud.clouds.aws.settings import AwsSettings
from gpud.sync.buckets.service import OWN_REQUEST_S, Authorize
from gpud.sync.buckets.xml_api import HOW_TO_PAY, XmlService
from gpud.sync.places import BucketPlace
from gpud.util.logins import login_variables
from gpud.vm.sync import checksums
from gpud.vm.sync.entries import Entry, Problem, attempt
from gpud.vm.sync.signing import AwsKeys, aws_signer
from gpud.vm.sync.web import Refused, Request

if TYPE_CHECKING:
    from obstore.store import ObjectStore, S3Credential

_CLEAR_ABANDONED_PARTS = (
    b"<LifecycleConfiguration><Rule><ID>abandoned-uploads</ID><Filter><Prefix></Prefix></Filter>"
    b"<Status>Enabled</Status><AbortIncompleteMultipartUpload>"
    b"<DaysAfterInitiation>7</DaysAfterInitiation>"
    b"</AbortIncompleteMultipartUpload></Rule></LifecycleConfiguration>"
)


class S3(XmlService):
    cloud = "aws"
    scheme = "s3"
    metadata_prefix = "x-amz-meta-"
    rights_file = "aws-buckets.json"
    # A key may hold characters that XML cannot.
    listing_options: ClassVar = {"encoding-type": "url"}

    def __init__(self, place: BucketPlace, settings: AwsSettings) -> None:
        self._session = session = LoginSession(settings, login_variables(os.environ, "aws"))
        self._has_login = session.current_keys() is not None  # Public buckets need none.
        check = "Check that the login is current, and may use this bucket."
        problem = check if self._has_login else "There is no AWS login."
        self.login_advice = f"{problem} {session.renewal_advice()}"
        endpoint = session.endpoint_url("s3")
        super().__init__(endpoint or "", place.bucket, settings)
        self.web.ca_bundle = session.get_config_variable("ca_bundle") or ""
        self.is_vendor_service = not endpoint
        self._move_to(session.home_region)

    def keys(self) -> AwsKeys:
        frozen = self._session.current_keys()
        assert frozen
        return AwsKeys(frozen.access_key or "", frozen.secret_key or "", frozen.token)

    def authorize(self, request: Request) -> Request:
        return self._signed(request, OWN_REQUEST_S)

    def grant(self, path: str, keys: Sequence[str], writes: bool, lasts_s: int) -> Authorize:
        return lambda request: self._signed(request, lasts_s)

    def store(self) -> "ObjectStore | None":
        from obstore.store import S3Store

        if not self._has_login:
            return None

        def credential() -> "S3Credential":
            keys = self.keys()
            # obstore asks for new keys five minutes before this time, which is soon enough, as
            # botocore renews them ten minutes before they expire.
            soon = datetime.now(UTC) + timedelta(minutes=8)
            return {
                "access_key_id": keys.key_id,
                "secret_access_key": keys.secret,
                "token": keys.token or None,
                "expires_at": soon,
            }

        config: Any = {"endpoint": self.endpoint, "region": self.signing_region}
        # obstore would otherwise prefer the variable AWS_ENDPOINT_URL_S3.
        config["aws_endpoint_url_s3"] = self.endpoint
        config["request_payer"] = bool(self.payer)  # This overrides obstore's own variable.
        options = self.store_options()
        return S3Store(self.bucket, config=config, credential_provider=credential, **options)

    def agree_to_pay(self) -> None:
        self.payer = "your AWS account"
        self._payer_headers = {"x-amz-request-payer": "requester"}

    def explain(self, error: Exception) -> str:
        """S3 answers AccessDenied for a requester-pays bucket too, so the advice mentions that."""
        is_denied = isinstance(error, Refused) and error.code == "AccessDenied"
        if is_denied and not self.payer:
            return f"{super().explain(error)} If it is a requester-pays bucket, {HOW_TO_PAY}"
        return super().explain(error)

    def objects(self, prefix: str, page_size: int | None = None) -> Iterator[Entry]:
        """Also finds the bucket's region, which S3 names when it refuses the first listing."""
        try:
            yield from super().objects(prefix, page_size)
        except Refused as refusal:
            named = re.search(rb"<Region>([\w-]+)<", refusal.reply.body)
            region = refusal.reply.headers.get("x-amz-bucket-region", named and named[1].decode())
            if not region or region == self.signing_region:
                raise
            self._move_to(region)
            yield from super().objects(prefix, page_size)

    def region(self) -> str | None:
        if self.is_vendor_service:
            return self.signing_region  # `objects` has already found the bucket's region.
        location = attempt(self.location)
        return None if isinstance(location, Exception) else location or "us-east-1"

    def create(self, region: str | None) -> None:
        """The bucket is private, as S3 blocks public access by default."""
        self._move_to(region or self.signing_region)
        # In us-east-1 creating one's own bucket again succeeds, and its rules must not be replaced.
        found = attempt(self.send, self.request("HEAD"))
        if not isinstance(found, Refused):
            raise Problem("it already exists")
        where = f"<LocationConstraint>{self.signing_region}</LocationConstraint>"
        body = f"<CreateBucketConfiguration>{where}</CreateBucketConfiguration>".encode()
        self.send(self.request("PUT"), b"" if self.signing_region == "us-east-1" else body)
        if found.reply.status == 404:
            headers = {checksums.HEADER: checksums.checksum([_CLEAR_ABANDONED_PARTS])}
            request = self.request("PUT", query={"lifecycle": ""}, headers=headers)
            # The rule is optional, as not every login or service allows it.
            attempt(self.send, request, _CLEAR_ABANDONED_PARTS)

    def _move_to(self, region: str) -> None:
        self.signing_region = region
        if self.is_vendor_service:
            china = ".cn" if region.startswith("cn-") else ""
            self.endpoint = f"https://s3.{region}.amazonaws.com{china}"

    def _signed(self, request: Request, lasts_s: int) -> Request:
        if not self._has_login:
            return request
        return aws_signer(self.keys(), self.signing_region).signed(request, lasts_s)
