"""One project's resources by path, the operations that change them, and their listings."""

import base64
import itertools
import os
import re
import time
import uuid
from datetime import datetime, timedelta, timezone

from tests.emulators.gcp.errors import (
    GcpError,
    forbidden,
    invalid,
    not_found,
    not_ready,
    unavailable,
)

LINK = "https://www.googleapis.com/compute/v1/"  # replies name it, wherever they were sent from
_PACIFIC = timezone(timedelta(hours=-8))
_MOST_LABELS = 64
_LABELLED = ("instances", "disks", "images", "snapshots")
_LABEL = r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}"


def timestamp():
    return datetime.now(_PACIFIC).isoformat(timespec="milliseconds")


def fingerprint():
    return base64.b64encode(os.urandom(8)).decode()


def name_in(link):
    return link.rpartition("/")[2]


def region_of(zone):
    return name_in(zone).rpartition("-")[0]


class Project:
    def __init__(self, project_id, catalog, conditions):
        self.id = project_id
        self.path = f"projects/{project_id}"
        self.catalog = catalog
        self.conditions = conditions
        self.records = {}
        self.permissions_used = set()
        self._numbers = itertools.count(2**63)  # past what a signed integer holds, as real ids are
        self._under_way = []
        self._by_request_id = {}

    def require(self, *permissions):
        for permission in permissions:
            self.permissions_used.add(permission)
            if permission in self.conditions.denied:
                raise forbidden(permission)

    def resolve(self, link):
        """The path that a full or partial URL stands for."""
        link = link.removeprefix(LINK)
        return link if link.startswith("projects/") else f"{self.path}/{link}"

    def get(self, link):
        path = self.resolve(link)
        if path not in self.records:
            raise not_found(path)
        return self.records[path]

    def add(self, link, fields):
        path = self.resolve(link)
        self.check_new(path, fields)
        record = {**fields, "name": name_in(path), "id": str(next(self._numbers))}
        if path.split("/")[-2] in _LABELLED:
            record["labelFingerprint"] = fingerprint()
        if zone := re.match(r"projects/[^/]+/zones/[^/]+", path):
            record["zone"] = LINK + zone[0]
        self.records[path] = record | {"selfLink": LINK + path}
        return self.records[path]

    def check_new(self, link, fields):
        path = self.resolve(link)
        if path in self.records:
            raise GcpError(409, "alreadyExists", f"The resource '{path}' already exists")
        if not re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name_in(path)):
            raise invalid(f"Invalid value for field 'name': '{name_in(path)}'.")
        _check_labels(fields.get("labels", {}))

    def set_labels(self, call):
        record, labels = self.get(call.path.removesuffix("/setLabels")), call.body.get("labels", {})
        _check_labels(labels)
        if record["status"] in ("CREATING", "PENDING", "DELETING"):
            raise not_ready(call.path)
        if record["status"] == "TERMINATED" and not self.conditions.relabels_stopped_vms:
            raise not_ready(call.path)
        if call.body.get("labelFingerprint") != record["labelFingerprint"]:
            message = "Labels fingerprint either invalid or resource labels have changed"
            raise GcpError(412, "conditionNotMet", message)
        record["labelFingerprint"] = fingerprint()
        return self.operate("setLabels", record, lambda: record.update(labels=labels))

    def remove(self, record):
        self.records.pop(self.resolve(record["selfLink"]), None)

    def all(self, collection):
        """As in `all("zones/*/disks")`."""
        pattern = re.compile(re.escape(self.resolve(collection)).replace(r"\*", "[^/]+") + "/[^/]+")
        return [record for path, record in self.records.items() if pattern.fullmatch(path)]

    def operate(self, kind, target, finish=None, delay="other", when=None):
        """Begins an operation. `finish` is called once the delay is over, and may fail it.

        `when()` must also be true, if it is given.
        """
        scope = self.resolve(target["zone"]) if "zone" in target else f"{self.path}/global"
        fields = {
            "operationType": kind,
            "status": "RUNNING",
            "insertTime": timestamp(),
            "targetId": target["id"],
            "targetLink": target["selfLink"],
        }
        operation = self.add(f"{scope}/operations/operation-{uuid.uuid4()}", fields)
        self._under_way.append((operation, finish, delay, time.monotonic(), when))
        return operation

    def once(self, request_id, begin):
        """A repeated request gets the first one's operation, whatever came of it."""
        if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", request_id):
            raise invalid(f"Invalid value for field 'requestId': '{request_id}'.")
        if request_id not in self._by_request_id:
            self._by_request_id[request_id] = begin()
        return self._by_request_id[request_id]

    def settle(self, hurry=False):
        for entry in list(self._under_way):
            operation, finish, delay, began_at, when = entry
            if not hurry and time.monotonic() - began_at < getattr(self.conditions.delays, delay):
                continue
            if when and not when():
                continue
            self._under_way.remove(entry)
            operation["status"] = "DONE"
            try:
                if finish:
                    finish()
            except GcpError as error:
                operation |= error.as_operation()

    def listing(self, records, query):
        page, more = self._page(records, query)
        return {**({"items": page} if page else {}), **more}

    def aggregated(self, kind, records, query, version):
        down = self.conditions.unreachable
        if down and not (version or query.get("returnPartialSuccess") == "true"):
            raise unavailable(min(down))
        page, more = self._page([r for r in records if name_in(r["zone"]) not in down], query)
        items = {}
        for record in page:
            items.setdefault(f"zones/{name_in(record['zone'])}", {kind: []})[kind].append(record)
        for zone in self.catalog.all_zones():
            code = "UNREACHABLE" if zone in down else "NO_RESULTS_ON_PAGE"
            items.setdefault(f"zones/{zone}", {"warning": {"code": code}})
        unreachables = {"unreachables": [f"zones/{zone}" for zone in down]} if down else {}
        return {"items": items, **unreachables, **more}

    def _page(self, records, query):
        matching = list(filter(_condition(query.get("filter")), records))
        start = int(query.get("pageToken") or 0)
        end = start + min(int(query.get("maxResults", 500)), self.conditions.page_size)
        return matching[start:end], {"nextPageToken": str(end)} if end < len(matching) else {}


def _check_labels(labels):
    if len(labels) > _MOST_LABELS:
        raise invalid(f"Invalid value for field 'labels': at most {_MOST_LABELS} are allowed.")
    for key, value in labels.items():
        if not re.fullmatch(_LABEL, f"{key}={value}"):
            raise invalid(f"Invalid value for field 'labels': '{key}'.")


def _condition(text):
    """One comparison, in either of the two languages of filters."""
    if not text:
        return lambda record: True
    if defined := re.fullmatch(r"labels\.([\w-]+):\*", text):
        return lambda record: defined[1] in record.get("labels", {})
    parts = re.fullmatch(r'([\w.-]+) (=|eq) (?:"([^"]*)"|(\w+))', text)
    if not parts:
        raise invalid(f"Invalid value for field 'filter': '{text}'.")
    literal = parts[3] or parts[4] or ""
    pattern = re.compile(literal if parts[2] == "eq" else re.escape(literal))

    def holds(value):
        for key in parts[1].split("."):
            value = value.get(key, {})
        return isinstance(value, str) and pattern.fullmatch(value)

    return holds
