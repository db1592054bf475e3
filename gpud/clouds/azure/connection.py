"""The connection to Azure Resource Manager. The SDK loads on first use, and never retries."""

import json
import math
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from gpud.clouds.azure.failures import failure
from gpud.clouds.azure.login import Login
from gpud.clouds.azure.settings import AzureSettings
from gpud.clouds.errors import CloudError, Invalid, LoginFailed, NotFound, OutcomeUnknown, Throttled

if TYPE_CHECKING:
    import requests
    from azure.core import PipelineClient
    from azure.core.exceptions import HttpResponseError
    from azure.mgmt.compute import ComputeManagementClient

Record = dict[str, Any]  # as on the wire
Headers = Mapping[str, str]

# These are the versions that Microsoft's SDKs use. Microsoft.Compute is called through its SDK.
_API_VERSIONS = {
    "microsoft.authorization": "2022-04-01",
    "microsoft.devtestlab": "2018-09-15",
    "microsoft.insights": "2015-04-01",
    "microsoft.managedidentity": "2024-11-30",
    "microsoft.network": "2024-05-01",
    "microsoft.quota": "2025-09-01",
    "microsoft.resourcegraph": "2021-03-01",
    "": "2025-04-01",  # resource groups and providers
}
_OF_SUBSCRIPTIONS = {"api-version": "2022-12-01"}
VERDICT_WAIT_S = 55
_CONNECT_S, _READ_S = 10, 40
_FIRST_POLL_S, _LONGEST_POLL_S = 0.05, 5  # Azure lets an operation be read 15 times a minute.
_LONGEST_PAUSE_S = 600
_CONSOLE_TAIL_BYTES = 2_000_000


class Rest:
    """Calls by path, to the providers other than Microsoft.Compute, and to links in replies."""

    def __init__(self, connection: "Connection", send: Callable[[Any], Any]) -> None:
        self._connection = connection
        self._send = send

    def call(self, method: str, path: str, body: Record | None = None, **query: str) -> Any:
        """Sends a request and returns the raw reply. `path` may be a link from an earlier reply."""
        from azure.core.rest import HttpRequest

        if path.startswith("/"):
            _, found, provider = path.lower().rpartition("/providers/")
            namespace, is_inside, _ = provider.partition("/")
            version = _API_VERSIONS[namespace if found and is_inside else ""]
            path, query = self._connection.url + path, {"api-version": version, **query}
        with self._connection.translating():
            reply = self._send(HttpRequest(method, path, params=query, json=body))
            reply.raise_for_status()
            return reply

    def read(self, method: str, path: str, body: Record | None = None, **query: str) -> Record:
        content = self.call(method, path, body, **query).content
        with self._connection.translating():
            return msgspec.json.decode(content, type=Record)

    def get(self, path: str, **query: str) -> Record:
        return self.read("GET", path, None, **query)

    def find(self, path: str) -> Record | None:
        with suppress(NotFound):
            return self.get(path)
        return None

    def list(self, path: str, **query: str) -> list[Record]:
        page = self.get(path, **query)
        records = list(required(page, "value"))
        while link := page.get("nextLink"):
            page = self.get(link)
            records += required(page, "value")
        return records

    def register(self, provider: str) -> None:
        """Resource Manager answers this itself, so the provider's own version does not apply."""
        link = f"{self._connection.url}{self._connection.scope}/providers/{provider}/register"
        self.call("POST", link, None, **{"api-version": _API_VERSIONS[""]})

    def wait(self, headers: Headers, deadline: float | None = None) -> None:
        """Waits for the operation that a reply began, and raises `Throttled` at the deadline."""
        deadline = deadline or time.monotonic() + VERDICT_WAIT_S
        if (outcome := self.outcome(headers, deadline)) is None:
            raise Throttled("Azure is still working on an earlier step.")
        if outcome:
            raise failure(outcome)

    def outcome(self, headers: Headers, deadline: float) -> Record | None:
        """Waits for an operation, and returns its error: empty on success, None at the deadline."""
        pause = _FIRST_POLL_S
        while (outcome := self._poll(headers)) is None and time.monotonic() + pause <= deadline:
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_S)
        return outcome

    def _poll(self, headers: Headers) -> Record | None:
        if link := headers.get("Azure-AsyncOperation"):
            operation = self.get(link)
            if required(operation, "status") in ("Failed", "Canceled"):
                return operation.get("error") or {"code": operation["status"]}
            return {} if operation["status"] == "Succeeded" else None
        link = headers.get("Location")  # where a failure comes as an error of the call itself
        return None if link and self.call("GET", link).status_code == 202 else {}


class Connection:
    def __init__(self, settings: AzureSettings, variables: Mapping[str, str]) -> None:
        self.settings = settings
        self.url = settings.management_url.rstrip("/")
        self._proxies = dict.fromkeys(["http", "https"], settings.proxy) if settings.proxy else None
        self._login = Login(settings, variables, self._http_options)
        self._account: str | None = None
        self._lock = threading.Lock()
        self._paused_until: dict[tuple[str, str], float] = {}  # by method and path
        self.rest = Rest(self, lambda request: self._pipeline.send_request(request))

    def account(self) -> str:
        with self._lock:
            if self._account is None:
                self._login.token()  # with no login, this fails before any SDK loads
                self._account = self._find_subscription().lower()
            return self._account

    @property
    def scope(self) -> str:
        return f"/subscriptions/{self.account()}"

    @property
    def group(self) -> str:
        return f"{self.scope}/resourcegroups/{self.settings.resource_group}".lower()

    def id_of(self, resource_type: str, name: str) -> str:
        """Ids are kept in lower case, as Azure varies their case from one reply to the next."""
        return f"{self.group}/providers/{resource_type}/{name}".lower()

    def ensure_group(self, region: str) -> None:
        if self.rest.find(self.group) is None:
            self.rest.call("PUT", self.group, {"location": region})

    @contextmanager
    def compute(self) -> Iterator["ComputeManagementClient"]:
        with self.translating():
            yield self._compute

    @contextmanager
    def translating(self) -> Iterator[None]:
        from azure.core.exceptions import AzureError, HttpResponseError, ServiceRequestError

        try:
            yield
        except ServiceRequestError as error:
            raise Throttled(
                f"Azure could not be reached: {error!s:.300}. "
                "Check the network, and proxy and ca_bundle under [clouds.azure]."
            ) from None
        except HttpResponseError as error:
            raise self._refusal(error) from None
        except (AzureError, OSError, json.JSONDecodeError, msgspec.DecodeError) as error:
            raise OutcomeUnknown(f"Azure gave no usable reply: {error!s:.300}.") from None

    def _refusal(self, error: "HttpResponseError") -> CloudError:
        from azure.core.exceptions import AzureError

        reply: Any = error.response
        status, details, headers = error.status_code or 0, {}, getattr(reply, "headers", {})
        with suppress(AttributeError, AzureError, KeyError, TypeError, ValueError):
            details = dict(reply.json()["error"])
        if status in (429, 503) and (seconds := headers.get("Retry-After", "")).isdecimal():
            until = time.monotonic() + min(int(seconds), _LONGEST_PAUSE_S)
            self._paused_until[_limit_key(reply.request)] = until
        challenge = headers.get("WWW-Authenticate", "")
        mfa_fix = self._login.mfa_fix(challenge) if status in (401, 403) else ""
        refusal = failure(details, status, self._login.fix, mfa_fix)
        if status == 401 or isinstance(refusal, LoginFailed):
            self._login.forget_token()
        return refusal

    def download_tail(self, signed_url: str) -> str:
        """Downloads the end of a log in blob storage. The link is secret, and gets no token."""
        import requests

        tail = b""
        try:
            with self._session.get(
                signed_url,
                stream=True,
                timeout=(_CONNECT_S, _READ_S),
                proxies=self._proxies,
                verify=self._trusted(),
            ) as reply:
                if reply.status_code == 404:
                    return ""
                reply.raise_for_status()
                for chunk in reply.iter_content(_CONSOLE_TAIL_BYTES):
                    tail = (tail + chunk.replace(b"\0", b""))[-_CONSOLE_TAIL_BYTES:]
        except requests.RequestException as error:
            cause = type(error).__name__
            raise Throttled(f"Azure's boot log could not be read ({cause}).") from None
        return tail.decode(errors="replace")

    @cached_property
    def feed_opener(self) -> urllib.request.OpenerDirector:
        import ssl

        self._trusted()
        context = ssl.create_default_context(cafile=self.settings.ca_bundle or None)
        return urllib.request.build_opener(
            urllib.request.ProxyHandler(self._proxies), urllib.request.HTTPSHandler(context=context)
        )

    def _find_subscription(self) -> str:
        if chosen := self._login.subscription():
            record = self.rest.get(f"/subscriptions/{chosen}", **_OF_SUBSCRIPTIONS)
            return str(record["subscriptionId"])
        listed = self.rest.list("/subscriptions", **_OF_SUBSCRIPTIONS)
        visible = [str(each["subscriptionId"]) for each in listed]
        if len(visible) != 1:
            raise LoginFailed(
                f"The Azure login opens {len(visible)} subscriptions. "
                "Set subscription under [clouds.azure] to one from `az account list`."
            )
        return visible[0]

    @cached_property
    def _pipeline(self) -> "PipelineClient[Any, Any]":
        from azure.core import PipelineClient

        return PipelineClient(self.url, **self._pipeline_options())

    @cached_property
    def _compute(self) -> "ComputeManagementClient":
        from azure.mgmt.compute import ComputeManagementClient

        credential: Any = self._login  # required, but only `_sign` uses the login
        return ComputeManagementClient(
            credential, self.account(), self.url, **self._pipeline_options()
        )

    def _pipeline_options(self) -> dict[str, Any]:
        """The SDK's own policies would retry writes, and register providers with no deadline."""
        from azure.core.pipeline import policies

        options = self._http_options()
        chain = [
            policies.UserAgentPolicy("gpud"),
            policies.ProxyPolicy(options["proxies"]),
            policies.CustomHookPolicy(raw_request_hook=self._sign),
        ]
        return {"transport": options["transport"], "policies": chain}

    def _sign(self, request: Any) -> None:
        url = request.http_request.url
        if not url.replace(":443/", "/", 1).startswith(self.url.removesuffix(":443") + "/"):
            raise OutcomeUnknown("Azure replied with a link to another host, which gets no token.")
        wait_s = self._paused_until.get(_limit_key(request.http_request), 0) - time.monotonic()
        if wait_s > 0:
            raise Throttled(
                f"Azure has asked for {math.ceil(wait_s)} s before this call is repeated."
            )
        request.http_request.headers["Authorization"] = f"Bearer {self._login.token()}"

    def _http_options(self) -> dict[str, Any]:
        from azure.core.pipeline.transport import RequestsTransport

        transport = RequestsTransport(
            session=self._session,
            session_owner=False,
            connection_timeout=_CONNECT_S,
            read_timeout=_READ_S,
            connection_verify=self._trusted(),
        )
        return {"transport": transport, "proxies": self._proxies}

    @cached_property
    def _session(self) -> "requests.Session":
        import requests.adapters

        session = requests.Session()
        session.auth = lambda request: request  # or ~/.netrc would replace the token
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=32))
        return session

    def _trusted(self) -> str | bool:
        import ssl

        if not (bundle := self.settings.ca_bundle):
            return True
        try:
            ssl.create_default_context(cafile=bundle)
        except OSError as error:
            raise Invalid(f"ca_bundle under [clouds.azure] is no PEM file: {error}.") from None
        return bundle


def _limit_key(request: Any) -> tuple[str, str]:
    """Azure limits each kind of call by itself, so that refused reads must not hold up a stop."""
    return request.method, request.url.partition("?")[0].lower()


def required(reply: Any, name: str) -> Any:
    """Returns a field that a reply must have, so that a broken listing never passes for empty."""
    if not isinstance(reply, dict) or reply.get(name) is None:
        raise OutcomeUnknown(f"Azure's reply had no {name}.")
    return reply[name]
