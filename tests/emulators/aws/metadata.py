"""Each instance's metadata service, as far as tokens and the interruption notice."""

import json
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
        if path == "latest/meta-data/spot/instance-action" and (notice := self.notice):
            action, at = notice
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))
            return 200, json.dumps({"action": action, "time": when}).encode()
        return 404, b""
