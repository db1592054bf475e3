"""Requests to Compute Engine, as google-cloud-compute builds them.

Its clients take neither a proxy nor certificates, so gpud sends their requests itself. A client
shows each one to its credentials before sending it, and these credentials stop it there.
"""

import re
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, get_args, get_type_hints
from urllib.parse import parse_qsl

_PATH = re.compile(
    r"projects/(?P<project>[^/]+)"
    r"(/(zones/(?P<zone>[^/]+)|regions/(?P<region>[^/]+)|global))?"
    r"(/(?P<collection>\w+)(/family/(?P<family>[^/]+)|/(?P<name>[^/]+))?)?"
)
_LOADING = threading.Lock()


class Request(NamedTuple):
    method: str
    url: str
    query: list[tuple[str, str]]
    body: str | None


class _Addressed(Exception):
    """Carries the HTTP method, the URL and the headers out of a client."""


def build(
    endpoint: str, verb: str, path: str, body: Mapping[str, object] | None, **fields: object
) -> Request:
    """`verb` is a method of the client for the resource or collection at `path`.

    It and the keys of `body` and `fields` are spelt as in the SDK.
    """
    parts = _PATH.fullmatch(path)
    assert parts, path
    places = {key: value for key, value in parts.groupdict().items() if value}
    collection, name = places.pop("collection", "projects"), places.pop("name", None)
    kind = collection[0].upper() + collection[1:]
    if collection == "operations":
        kind = f"{'Zone' if 'zone' in places else 'Global'}{kind}"
    with _LOADING:
        call, shape = _method(endpoint, kind, "get_from_family" if "family" in places else verb)
    known = shape.pb().DESCRIPTOR.fields
    if name:
        is_generic = any(each.name == "resource" for each in known)
        places["resource" if is_generic else collection.removesuffix("s")] = name
    holder = next((each for each in known if each.message_type), None)
    request = shape({**places, **fields, **({holder.name: body} if holder else {})})
    try:
        call(request)
    except _Addressed as addressed:
        method, url, headers = addressed.args
    in_url = dict(parse_qsl(headers["x-goog-request-params"]))
    query = [
        (each.json_name, str(value).lower() if isinstance(value, bool) else str(value))
        for each in known
        if each is not holder and each.name not in in_url
        for value in [getattr(request, each.name)]
        if each.name in request or not each.has_presence
    ]
    return Request(method, url, query, _json(getattr(request, holder.name)) if holder else None)


def _json(message: Any) -> str:
    options = {"use_integers_for_enums": False, "always_print_fields_with_no_presence": False}
    return str(type(message).to_json(message, **options))


@cache
def _method(endpoint: str, kind: str, verb: str) -> tuple[Any, Any]:
    """A client's method, and the class of its request."""
    client = _client(endpoint, kind)
    call = getattr(client, f"{verb}_unary", None) or getattr(client, verb)
    return call, get_args(get_type_hints(call)["request"])[0]


@cache
def _client(endpoint: str, kind: str) -> Any:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import compute_v1

    class Stopping(AnonymousCredentials):
        def before_request(self, request: Any, method: str, url: str, headers: Any) -> None:
            raise _Addressed(method, url, headers)

    return getattr(compute_v1, f"{kind}Client")(
        credentials=Stopping(),  # type: ignore[no-untyped-call]
        client_options={"api_endpoint": endpoint},
    )
