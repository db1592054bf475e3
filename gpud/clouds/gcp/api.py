"""Authorised calls to Google's APIs.

A Compute Engine resource is named by its path, which is in the project unless it names one.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

import requests

from gpud.clouds.errors import Invalid, LoginFailed, NotFound, PartlyListed, Throttled
from gpud.clouds.gcp import failures, sdk, wire
from gpud.clouds.gcp.login import Login, Token
from gpud.clouds.gcp.settings import GcpSettings
from gpud.clouds.gcp.transport import Transport, decode


class _Paged(Protocol):
    next_page_token: str


Shape = TypeVar("Shape")
Page = TypeVar("Page", bound=_Paged)
Body = Mapping[str, object] | None

PROJECT_ID = r"[a-z][a-z0-9.:-]{2,100}"
# A later SDK would ask for its own version, and a preview has already dropped the regions' quotas.
COMPUTE_VERSION = "2026-11-01"
_FIRST_POLL_S, _LONGEST_POLL_S = 0.03, 1.0


class Zones(NamedTuple):
    scopes: list[tuple[str, wire.Scope]]  # a zone can span pages, and so come more than once
    unreachable: frozenset[str]


class Api:
    def __init__(self, settings: GcpSettings, variables: Mapping[str, str]) -> None:
        self.settings = settings
        self._transport = Transport(settings)
        self.login = Login(settings, variables, self._transport)
        self._project = ""
        self._is_pinned = True
        self._project_lock = threading.Lock()

    @property
    def project(self) -> str:
        """The first project found stays, as a change of gcloud's would hide the machines."""
        with self._project_lock:
            self._project = self._project or self._find_project()
            return self._project

    def _find_project(self) -> str:
        project = self.login.project()
        fix = "Set project under [clouds.gcp] to an id from `gcloud projects list`."
        if not re.fullmatch(PROJECT_ID, project):
            raise LoginFailed(f"{project!r:.60} is not the id of a GCP project. {fix}")
        self._is_pinned, path = True, f"projects/{project}"
        try:
            with suppress(Invalid):  # Google may not accept the pinned API version.
                return self._compute("get", path, wire.Project, None).name
            self._is_pinned = False
            return self._compute("get", path, wire.Project, None).name
        except NotFound:
            raise LoginFailed(f"GCP has no project {project}. {fix}") from None

    def call(
        self, method: str, url: str, shape: type[Shape], body: object = None, **query: Any
    ) -> Shape:
        """Calls an API other than Compute Engine's, trying each project that it could bill.

        The login's own choice comes last: it is whichever was current when the login was made.
        """
        token = self.login.token()
        payers = [self.project, token.quota_project or self.project]
        if not token.is_personal:  # or not known to be, as with a bare token
            payers = ["", self.project]
        refusals = []
        for payer in dict.fromkeys(payers):
            headers = {"X-Goog-User-Project": payer} if payer else {}
            try:
                return decode(self._send(method, url, headers, json=body, params=query), shape)
            except Invalid as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def pages(self, url: str, shape: type[Page], **query: Any) -> Iterator[Page]:
        return _pages(lambda token: self.call("GET", url, shape, pageToken=token, **query))

    def compute(
        self, verb: str, path: str, shape: type[Shape], body: Body = None, **fields: object
    ) -> Shape:
        """Calls Compute Engine. The verb and the fields are spelt as in google-cloud-compute."""
        project = self.project  # finding it also settles the version
        path = path if path.startswith("projects/") else f"projects/{project}/{path}"
        return self._compute(verb, path, shape, body, **fields)

    def _compute(
        self, verb: str, path: str, shape: type[Shape], body: Body, **fields: object
    ) -> Shape:
        endpoint = self.settings.compute_url.rstrip("/")
        method, url, query, data = sdk.build(endpoint, verb, path, body, **fields)
        headers = {"Content-Type": "application/json"}
        if self._is_pinned:
            headers["X-Goog-Api-Version"] = COMPUTE_VERSION
        elif verb == "aggregated_list":  # a dated version does this unasked
            query.append(("returnPartialSuccess", "true"))
        return decode(self._send(method, url, headers, params=query, data=data), shape)

    def get(self, path: str, shape: type[Shape]) -> Shape:
        return self.compute("get", path, shape)

    def find(self, path: str, shape: type[Shape]) -> Shape | None:
        with suppress(NotFound):
            return self.get(path, shape)
        return None

    def metadata(self) -> wire.Metadata:
        """Returns the project's metadata, which its VMs inherit."""
        return self.get(f"projects/{self.project}", wire.Project).common_instance_metadata

    def items(self, path: str, shape: type[Shape], **fields: Any) -> list[Shape]:
        listing = wire.ItemPage[shape]  # type: ignore[valid-type]
        pages = _pages(lambda at: self.compute("list", path, listing, page_token=at, **fields))
        return [item for page in pages for item in page.items]

    def by_zone(self, kind: str, region: str = "", **fields: Any) -> Zones:
        """Lists a kind of resource in all zones, or with `region` in that region's zones."""

        def read(at: str | None) -> wire.Aggregated:
            return self.compute("aggregated_list", kind, wire.Aggregated, page_token=at, **fields)

        def is_wanted(scope: str) -> bool:
            return region in ("", wire.region_of(scope), wire.last_part(scope))

        scopes, down = [], set[str]()
        for page in _pages(read):
            down.update(page.unreachables)
            for scope, content in page.items.items():
                if content.warning and content.warning.code == "UNREACHABLE":
                    down.add(scope)
                if scope.startswith("zones/") and is_wanted(scope):
                    scopes.append((wire.last_part(scope), content))
        return Zones(scopes, frozenset(map(wire.last_part, filter(is_wanted, down))))

    def begin(self, verb: str, path: str, body: Body = None, **fields: object) -> wire.Operation:
        return self.compute(verb, path, wire.Operation, body, **fields)

    def change(self, verb: str, path: str, body: Body = None, **fields: object) -> wire.Operation:
        return self.finish(self.begin(verb, path, body, **fields), 0)

    def complete(self, verb: str, path: str, body: Body, wait_s: float, **fields: object) -> None:
        """Makes a change and waits for it to finish. It raises `Throttled` after `wait_s`."""
        if self.finish(self.begin(verb, path, body, **fields), wait_s).status != "DONE":
            raise Throttled(f"GCP is still working on {path}.")

    def finish(self, operation: wire.Operation, wait_s: float) -> wire.Operation:
        """Waits for `wait_s` at most, and raises the operation's error if it has failed by then."""
        operation = self.wait(operation, wait_s)
        if operation.error:
            raise failures.from_error(operation.error, operation.http_error_status_code)
        return operation

    def wait(self, operation: wire.Operation, wait_s: float) -> wire.Operation:
        deadline, pause_s = time.monotonic() + wait_s, _FIRST_POLL_S
        while operation.status != "DONE" and time.monotonic() < deadline:
            time.sleep(pause_s)
            pause_s = min(1.5 * pause_s, _LONGEST_POLL_S)
            operation = self.get(wire.path_of(operation.self_link), wire.Operation)
        return operation

    def _send(
        self, method: str, url: str, headers: Mapping[str, str], **options: Any
    ) -> requests.Response:
        def send_with(token: Token) -> requests.Response:
            def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
                # As a plain header, ~/.netrc would replace it.
                request.headers["Authorization"] = f"Bearer {token.text}"
                return request

            return self._transport.request(method, url, auth=authorise, headers=headers, **options)

        token = self.login.token()
        response = send_with(token)
        if response.status_code == 401:  # revoked, and perhaps replaced since
            response = send_with(self.login.token(refused=token))
        if response.status_code >= 400:
            raise failures.from_response(response)
        return response


def if_whole(found: list[Shape], unreachable: frozenset[str]) -> list[Shape]:
    """Returns a listing, or raises `PartlyListed` so that a silent zone is not taken for empty."""
    if unreachable:
        zones = ", ".join(sorted(unreachable))
        raise PartlyListed(f"GCP cannot reach {zones} at the moment.", found, unreachable)
    return found


def _pages(read: Callable[[str | None], Page]) -> Iterator[Page]:
    token = None
    while token != "":
        page = read(token)
        token = page.next_page_token
        yield page
