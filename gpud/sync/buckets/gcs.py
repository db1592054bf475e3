"""Google Cloud Storage, through its XML API, and its JSON API to make a bucket."""

import json
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from gpud.clouds.errors import LoginFailed
from gpud.clouds.gcp.settings import GcpSettings
from gpud.errors import GpudError, UsageError
from gpud.sync.buckets.service import OWN_REQUEST_S, Authorize
from gpud.sync.buckets.xml_api import HOW_TO_PAY, XmlService
from gpud.sync.places import BucketPlace
from gpud.util.logins import login_variables
from gpud.vm.sync.entries import Entry, attempt
from gpud.vm.sync.signing import Signer, with_bearer
from gpud.vm.sync.web import Refused, Request

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"


class CloudStorage(XmlService):
    """A service account's key is used to sign URLs, and any other login to get bearer tokens."""

    cloud = "gcp"
    scheme = "gs"
    metadata_prefix = "x-goog-meta-"
    rights_file = "gcp-buckets-role.yaml"

    def __init__(self, place: BucketPlace, settings: GcpSettings) -> None:
        self._settings = settings
        self._key = _service_account_key()
        universe = self._key.get("universe_domain", "googleapis.com")
        endpoint = _override("STORAGE").partition("/storage/v1")[0] or self._key.get("gcs_base_url")
        super().__init__(endpoint or f"https://storage.{universe}", place.bucket, settings)
        self.is_vendor_service = not endpoint
        self._exchange_url = f"{_override('STS') or f'https://sts.{universe}'}/v1/token"
        self._signer = (
            _signer(self._key["private_key"], self._key["client_email"]) if self._key else None
        )
        self._token: Callable[[], str] | None = None
        chosen = settings.project or os.environ.get("GOOGLE_CLOUD_PROJECT")
        self._project: Callable[[], str | None] = lambda: chosen or self._key.get("project_id")
        user = self._key.get("client_email", "your login")
        self.login_advice = f"Check that {user} may use this bucket."
        if not self._key:
            try:
                self._token, self._project = _tokens(settings)
            except LoginFailed as failure:  # A public bucket can be read without a login.
                self.login_advice = str(failure)

    def authorize(self, request: Request) -> Request:
        if self._signer:
            return self._signer.signed(request, OWN_REQUEST_S)
        return with_bearer(request, self._token()) if self._token else request

    def grant(self, path: str, keys: Sequence[str], writes: bool, lasts_s: int) -> Authorize:
        if signer := self._signer:
            return lambda request: signer.signed(request, lasts_s)
        if self._token is None:
            return lambda request: request
        token = self._narrowed(self._token(), path, list(keys) == [path], writes)
        if self.payer and keys and not writes:
            self._check_can_pay(token, keys[0])
        return lambda request: with_bearer(request, token)

    def store(self) -> "ObjectStore | None":
        """obstore needs a service account's key, or it would search for a login by itself."""
        if not self._key or self.payer:  # obstore also has no setting for the project that pays.
            return None
        from obstore.store import GCSStore

        config: Any = {"base_url": self.endpoint, "service_account_key": json.dumps(self._key)}
        return GCSStore(self.bucket, config=config, **self.store_options())

    def agree_to_pay(self) -> None:
        """Google bills any project that a request names, so only this method adds that header."""
        project = self._chosen_project()
        self.payer = f"the project {project}"
        self._payer_headers = {"x-goog-user-project": project}

    def explain(self, error: Exception) -> str:
        if isinstance(error, Refused) and error.code == "UserProjectMissing":
            return f"{error}. {HOW_TO_PAY}"
        return super().explain(error)

    def region(self) -> str | None:
        location = attempt(self.location)
        return location.lower() if isinstance(location, str) else None

    def create(self, region: str | None) -> None:
        """Uses the JSON API, which alone sets the uniform access that organisations demand."""
        clear_parts = {"type": "AbortIncompleteMultipartUpload"}
        bucket = {
            "name": self.bucket,
            **({"location": region} if region else {}),
            "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}},
            "lifecycle": {"rule": [{"action": clear_parts, "condition": {"age": 7}}]},
        }
        token = self._token or _tokens(self._settings)[0]
        url = f"{self.endpoint}/storage/v1/b?{urlencode({'project': self._chosen_project()})}"
        request = Request("POST", url, {"Content-Type": "application/json"})
        self.web.send(with_bearer(request, token()), json.dumps(bucket).encode())

    def account_headers(self) -> dict[str, str]:
        return {"x-goog-project-id": self._chosen_project()}

    def condition(self, entry: Entry) -> dict[str, str]:
        return {}  # Cloud Storage makes a write conditional only on a generation, not on an ETag.

    def _chosen_project(self) -> str:
        if not (project := self._project()):
            raise UsageError("No Google Cloud project is chosen. Set GOOGLE_CLOUD_PROJECT.")
        return project

    def _check_can_pay(self, token: str, key: str) -> None:
        """Paying takes a right on the project, which a token narrowed to a bucket may lose."""
        found = attempt(self.web.send, with_bearer(self.request("HEAD", key), token))
        if isinstance(found, Refused) and found.reply.status == 403:
            raise GpudError(
                f"Google will not let the machine's narrowed token read {key} at the cost of "
                f"{self.payer}. Add --vm-identity, or --relay to copy through this computer."
            )

    def _narrowed(self, token: str, path: str, is_one_object: bool, writes: bool) -> str:
        """Exchanges a token for one that reaches only `path`.

        Google's access boundary allows too few rules to name each file.
        """
        bucket = f"projects/_/buckets/{self.bucket}"
        name = json.dumps(f"{bucket}/objects/{path}{'/' * bool(path and not is_one_object)}")
        test = f"resource.name == {name}" if is_one_object else f"resource.name.startsWith({name})"
        role = "objectUser" if writes else "objectViewer"
        rule = {
            "availableResource": f"//storage.googleapis.com/{bucket}",
            "availablePermissions": [f"inRole:roles/storage.{role}"],
            "availabilityCondition": {"expression": test},
        }
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token_type": _ACCESS_TOKEN,
            "requested_token_type": _ACCESS_TOKEN,
            "subject_token": token,
            "options": json.dumps({"accessBoundary": {"accessBoundaryRules": [rule]}}),
        }
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        request = Request("POST", self._exchange_url, headers)
        try:
            reply = self.web.send(request, urlencode(form).encode())
        except Refused as refusal:
            raise GpudError(
                f"Google would not narrow the login's token for the machine: {refusal}. "
                "Add --relay to copy through this computer."
            ) from None
        return str(json.loads(reply.body)["access_token"])


def _tokens(settings: GcpSettings) -> tuple[Callable[[], str], Callable[[], str]]:
    """Returns functions that give a token and the login's project, or raises LoginFailed."""
    from gpud.clouds.gcp.login import Login
    from gpud.clouds.gcp.transport import Transport

    login = Login(settings, login_variables(os.environ, "gcp"), Transport(settings))
    login.token()
    return lambda: login.token().text, login.project


def _override(service: str) -> str:
    return os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service}", "").rstrip("/")


def _service_account_key() -> dict[str, Any]:
    """Returns the parsed key file, or nothing if the login is of another kind."""
    if not (path := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")):
        return {}
    try:
        key = dict(json.loads(Path(path).expanduser().read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"GOOGLE_APPLICATION_CREDENTIALS is not a key file: {error}.") from None
    return key if {"private_key", "client_email"} <= key.keys() else {}


@lru_cache(maxsize=1)
def _signer(pem: str, email: str) -> Signer:
    """It is cached because checking an RSA key is slow, and both ends may use the same one."""
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import padding

    try:
        private: Any = serialization.load_pem_private_key(pem.encode(), None)
    except ValueError:
        raise UsageError("The key in GOOGLE_APPLICATION_CREDENTIALS is damaged.") from None

    def sign(_scope: str, text: bytes) -> bytes:
        return bytes(private.sign(text, padding.PKCS1v15(), hashes.SHA256()))

    scope = "auto/storage/goog4_request"
    return Signer("X-Goog-", "GOOG4-RSA-SHA256", email, scope, sign)
