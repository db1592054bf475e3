"""The HTTP side: one port for every service and region, told apart by a request's signature."""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from tests.emulators.aws import wire
from tests.emulators.serving import Handler, LoopbackServer

_SCOPE = re.compile(r"Credential=(?P<key>[^/]+)/\d+/(?P<region>[^/]+)/(?P<service>[^/]+)/")


@dataclass
class Call:
    service: str
    region: str | None
    operation: str
    params: dict = field(default_factory=dict, repr=False)
    error: str | None = None  # the code with which it was refused
    key_id: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    proof: str | None = field(default=None, repr=False)  # its DPoP header


class Server(LoopbackServer):
    def __init__(self, answer, answer_plainly, tls=None):
        """`answer(call, fields)` gives the body of the reply, or raises AwsError or LostReply.

        `answer_plainly(method, path, headers)` gives the status and body of what is no API call.
        """
        self.answer, self.answer_plainly = answer, answer_plainly
        super().__init__(_Handler, tls)


class _Handler(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path != "/federation/credentials":
            self.do_PUT()
            return
        query = dict(parse_qsl(url.query))
        fields = {
            "accountId": query["account_id"],
            "roleName": query["role_name"],
            "accessToken": self.headers["x-amz-sso_bearer_token"],
        }
        self._reply(Call("sso", None, "GetRoleCredentials"), fields)

    def do_PUT(self):
        self.read_body()
        path = urlsplit(self.path).path
        self.send(*self.server.answer_plainly(self.command, path, self.headers))

    def do_POST(self):
        body = self.read_body()
        if urlsplit(self.path).path == "/v1/token":
            call = Call("signin", None, "CreateOAuth2Token", proof=self.headers["DPoP"])
            self._reply(call, {"tokenInput": json.loads(body)})
            return
        if (
            urlsplit(self.path).path != "/"
        ):  # a client that takes this for a proxy sends a whole URL
            self.send_error(404)
            return
        if target := self.headers["X-Amz-Target"]:
            operation, fields = target.rpartition(".")[2], json.loads(body)
        else:
            operation, fields = wire.read_form(body)
        call = Call("sts", None, operation)  # only STS takes a POST with no signature
        if scope := _SCOPE.search(self.headers["Authorization"] or ""):
            call.service, call.region, call.key_id = scope.group("service", "region", "key")
            call.service = call.service.replace("servicequotas", "service-quotas")
            call.token = self.headers["X-Amz-Security-Token"]
        self._reply(call, fields)

    def _reply(self, call, fields):
        try:
            status, body = 200, self.server.answer(call, fields)
        except wire.AwsError as error:
            call.error = error.code
            status, body = error.status, wire.write_error(call.service, error)
        self.send(status, body)
