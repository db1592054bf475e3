"""Holds requests and replies to the discovery documents in google-api-python-client."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from tests.emulators.gcp.errors import GcpError, invalid

_DOCUMENTS = Path(find_spec("googleapiclient").origin).parent / "discovery_cache" / "documents"
_VERSIONS = {"oauth2": "v2"}
_FIRST_DATED_VERSION = "2026-09-01"
_TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float, "any": object}


def _object(**properties):
    shapes = {k: {"type": v} if isinstance(v, str) else v for k, v in properties.items()}
    return {"type": "object", "properties": shapes}


def _cloud_quotas():
    """That package lacks this API, so it is taken from the messages in google-cloud-quotas."""
    number = {"type": "string", "format": "int64"}
    pairs = {"type": "object", "additionalProperties": {"type": "string"}}
    words = {"type": "array", "items": {"type": "string"}}
    preference = _object(
        name="string",
        service="string",
        quotaId="string",
        dimensions=pairs,
        quotaConfig=_object(preferredValue=number, grantedValue=number, stateDetail="string"),
        reconciling="boolean",
        justification="string",
        contactEmail="string",
    )
    part = _object(dimensions=pairs, details=_object(value=number), applicableLocations=words)
    info = _object(
        quotaId="string",
        dimensionsInfos={"type": "array", "items": part},
        quotaIncreaseEligibility=_object(isEligible="boolean", ineligibilityReason="string"),
    )
    listing = _object(quotaPreferences={"type": "array", "items": preference})

    def method(name, verb, path, response, request=None, **parameters):
        return {
            "id": f"cloudquotas.{name}",
            "httpMethod": verb,
            "flatPath": f"v1/projects/{{project}}/locations/global/{path}",
            "parameters": {k: {"location": "query", "type": v} for k, v in parameters.items()},
            "request": request,
            "response": response,
        }

    one = "quotaPreferences/{name}"
    methods = [
        method("quotaInfos.get", "GET", "services/{service}/quotaInfos/{name}", info),
        method("quotaPreferences.list", "GET", "quotaPreferences", listing, pageToken="string"),
        method("quotaPreferences.get", "GET", one, preference),
        method(
            "quotaPreferences.patch", "PATCH", one, preference, preference, allowMissing="boolean"
        ),
    ]
    return {"servicePath": "", "parameters": {}, "methods": dict(enumerate(methods))}


class Model:
    def __init__(self, api):
        if api == "cloudquotas":
            document = _cloud_quotas()
        else:
            name = f"{api}.{_VERSIONS.get(api, 'v1')}.json"
            document = json.loads((_DOCUMENTS / name).read_bytes())
        self._schemas = document.get("schemas", {})
        self._common = document["parameters"]
        self._routes = {}
        for method in _methods(document):
            template = document["servicePath"] + method.get("flatPath", method.get("path"))
            key = method["httpMethod"], template.count("/")
            self._routes.setdefault(key, []).append((template, method))

    def route(self, verb, path):
        """The method, and the values in its path."""
        for template, method in self._routes.get((verb, path.count("/")), ()):
            if all(word in path for word in _fixed_parts(template)) and (
                match := re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path)
            ):
                return method, {k: unquote(v) for k, v in match.groupdict().items()}
        raise GcpError(404, "NOT_FOUND", f"No method answers {verb} /{path}.")

    def check_request(self, method, places, query, body, version=None):
        known = {**self._common, **method["parameters"]}
        if version and version not in (_FIRST_DATED_VERSION, method.get("apiVersion")):
            raise invalid(f"Invalid API version '{version}'.")
        if not version and method["id"].endswith(".aggregatedList"):  # dated versions dropped it
            known["returnPartialSuccess"] = {"location": "query", "type": "boolean"}
        for name, value in places.items():
            self._check({**known.get(name, {}), "type": "string"}, value, name)
        for name, value in query.items():
            rule = known.get(name)
            if not rule or rule["location"] != "query":
                raise invalid(f"Unknown parameter '{name}'.")
            pattern = {"boolean": "true|false", "integer": "[0-9]+"}.get(rule["type"], "(?s).*")
            self._check({"pattern": pattern, **rule, "type": "string"}, value, name)
        for name, rule in known.items():
            if rule.get("required") and rule["location"] == "query" and name not in query:
                raise invalid(f"Required parameter '{name}' is missing.")
        if method.get("request"):
            self._check(method["request"], body, "resource")
        elif body:
            raise invalid("This method takes no body.")

    def check_reply(self, method, reply):
        try:
            self._check(method["response"], reply, "reply")
        except GcpError as error:
            raise AssertionError(f"{method['id']}: {error}") from None

    def _check(self, schema, value, where):
        schema = self._schemas[schema["$ref"]] if "$ref" in schema else schema
        kind = schema["type"]
        if kind == "object" and isinstance(value, dict):
            for name, inner in value.items():
                rule = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
                if rule is None:
                    raise invalid(
                        f'Invalid JSON payload received. Unknown name "{name}" at {where}'
                    )
                self._check(rule, inner, f"{where}.{name}")
        elif kind == "array" and isinstance(value, list):
            for inner in value:
                self._check(schema["items"], inner, f"{where}[]")
        elif not (kind in _TYPES and _fits(schema, value)):
            raise invalid(f"Invalid value for field '{where}': '{value}'.")


def _fits(schema, value):
    if schema.get("format") in ("int64", "uint64"):
        return re.fullmatch("-?[0-9]+", str(value))
    return (
        isinstance(value, _TYPES[schema["type"]])
        and value in schema.get("enum", [value])
        and ("pattern" not in schema or re.fullmatch(schema["pattern"], value))
    )


def _methods(resource):
    yield from resource.get("methods", {}).values()
    for inner in resource.get("resources", {}).values():
        yield from _methods(inner)


@cache
def _fixed_parts(template):
    return re.split(r"\{\w+\}", template)[::-1]


model_of = cache(Model)
