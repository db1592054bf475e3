"""Each instance's metadata service, as far as cloud-init and the guard use it."""

import base64
import json
import re
import secrets
import time

_LONGEST_TTL_S = 21_600


class Metadata:
    def __init__(self, needs_token):
        self.instance = None
        self.notice = None  # the action, and its time in epoch seconds
        self._needs_token = needs_token
        self._expiries = {}

    def answer(self, method, path, headers):
        """The status and the body."""
        if (method, path) == ("PUT", "latest/api/token"):
            ttl = headers["X-aws-ec2-metadata-token-ttl-seconds"] or ""
            if not (ttl.isdecimal() and 0 < int(ttl) <= _LONGEST_TTL_S):
                return 400, b""
            token = secrets.token_urlsafe()
            self._expiries[token] = time.monotonic() + int(ttl)
            return 200, token.encode()
        if method != "GET":
            return 405, b""
        token = headers["X-aws-ec2-metadata-token"]
        if (token or self._needs_token) and self._expiries.get(token, 0) < time.monotonic():
            return 401, b""
        version, *names = path.strip("/").split("/")
        entry = self._tree() if re.fullmatch(r"latest|\d{4}-\d\d-\d\d", version) else None
        for name in names:
            entry = entry.get(name) if isinstance(entry, dict) else None
        if isinstance(entry, dict):
            entry = "\n".join(name + "/" * isinstance(x, dict) for name, x in entry.items())
        body = entry.encode() if isinstance(entry, str) else entry
        return (200, body) if body else (404, b"")

    def _tree(self):
        instance = self.instance
        facts = {
            "instance-id": instance.id,
            "instance-type": instance.instance_type,
            "local-hostname": "guest",
            "placement": {"availability-zone": instance.zone},
        }
        if notice := self.notice:
            action, at = notice
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))
            facts["spot"] = {"instance-action": json.dumps({"action": action, "time": when})}
        document = json.dumps({"instanceId": instance.id, "region": instance.region})
        return {
            "user-data": base64.b64decode(instance.params.get("UserData", "")),
            "meta-data": facts,
            "dynamic": {"instance-identity": {"document": document}},
        }
