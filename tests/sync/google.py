"""What Cloud Storage does and moto does not, in an organisation made since May 2024."""

import json
import urllib.request
from functools import cache
from importlib.resources import files

from tests.sync.servers import refusal

UNIFORM_ACCESS = "Request violates constraint 'constraints/storage.uniformBucketLevelAccess'"


@cache
def _discovery():
    document = files("googleapiclient") / "discovery_cache/documents/storage.v1.json"
    return json.loads(document.read_bytes())


def _fits(value, schema):
    if schema["type"] == "object":
        known = schema["properties"]
        return all(name in known and _fits(field, known[name]) for name, field in value.items())
    if schema["type"] == "array":
        return all(_fits(item, schema["items"]) for item in value)
    return type(value) is {"string": str, "boolean": bool, "integer": int}[schema["type"]]


def _json_refusal(status, message):
    return status, json.dumps({"error": {"code": status, "message": message}})


class Google:
    """An `intercept` for a front before moto."""

    def __init__(self, moto):
        self._moto = moto
        self.buckets = {}  # as the JSON API was asked for them
        self.is_requester_pays = False
        self.narrowed_tokens_can_pay = True
        self.usable_projects = {"tests"}
        self.billed = []  # the project that each request named, if any
        self.refused = []

    def __call__(self, call):
        answer = self._answer(call)
        if answer and answer[0] >= 400:
            self.refused.append(answer)
        return answer

    def _answer(self, call):
        if call.path in ("/token", "/v1/token"):
            token = "wide" if call.path == "/token" else "narrow"
            return 200, json.dumps({"access_token": token, "expires_in": 3600})
        if (call.method, call.path) == ("POST", "/storage/v1/b"):
            return self._insert(call)
        if call.method == "PUT" and call.path.count("/") == 1:
            return refusal(412, "PreconditionFailed", UNIFORM_ACCESS)
        if "acl" in call.query or "x-goog-acl" in call.headers:
            return refusal(400, "InvalidArgument", "Uniform bucket-level access is enabled.")
        return self._bill(call)

    def _bill(self, call):
        project = call.headers.get("x-goog-user-project")
        if not project:
            words = "Bucket is a requester pays bucket but no user project provided."
            return self.is_requester_pays and refusal(400, "UserProjectMissing", words)
        if "x-goog-user-project" not in call.query.get("X-Goog-SignedHeaders", call.headers):
            return refusal(400, "MalformedSecurityHeader", "Header was not signed.")
        is_narrowed = call.headers.get("authorization") == "Bearer narrow"
        if project not in self.usable_projects or is_narrowed > self.narrowed_tokens_can_pay:
            words = "The caller does not have serviceusage.services.use access to the project."
            return refusal(403, "UserProjectAccessDenied", words)
        self.billed.append(project)
        return None

    def _insert(self, call):
        bucket = json.loads(call.body)
        method = _discovery()["resources"]["buckets"]["methods"]["insert"]
        if call.headers.get("authorization") != "Bearer wide":
            return _json_refusal(401, "Anonymous caller does not have storage.buckets.create")
        if not (
            {"project"} <= call.query.keys() <= method["parameters"].keys()
            and call.headers.get("content-type") == "application/json"
            and _fits(bucket, _discovery()["schemas"]["Bucket"])
        ):
            return _json_refusal(400, "Invalid argument.")
        access = bucket.get("iamConfiguration", {}).get("uniformBucketLevelAccess", {})
        if not access.get("enabled"):
            return _json_refusal(412, UNIFORM_ACCESS)
        if bucket["name"] in self.buckets:
            return _json_refusal(409, "The requested bucket name is not available.")
        self.buckets[bucket["name"]] = {**bucket, "project": call.query["project"]}
        where = f"<LocationConstraint>{bucket.get('location', 'US')}</LocationConstraint>"
        body = f"<CreateBucketConfiguration>{where}</CreateBucketConfiguration>".encode()
        url, kind = f"{self._moto}/{bucket['name']}", {"Content-Type": "text/xml"}
        urllib.request.urlopen(urllib.request.Request(url, body, kind, method="PUT")).close()
        return 200, json.dumps({"kind": "storage#bucket", **bucket})
