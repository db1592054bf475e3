"""What a VM talks to, on loopback: three metadata services, Azure's API and a webhook."""

import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from gpud.clouds.boot import CloudEndpoints

VM_ID = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/lab"
DEALLOCATE = "Microsoft.Compute/virtualMachines/deallocate/action"


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        status, reply = self.server.answer(self.command, urlsplit(self.path), self.headers, body)
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass


class Outside(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.webhook = f"{self.url}/hook"
        self.posts = []
        self.webhook_may_answer = threading.Event()
        self.webhook_may_answer.set()
        self.ends_at = None
        self.aws_token = "first"
        self.azure_event = {"EventType": "Preempt", "Resources": ["lab"]}
        self.grant = {"actions": [], "notActions": []}
        self.deallocations = []  # the status of each
        self.attributes = {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.webhook_may_answer.set()
        self.shutdown()
        super().__exit__(*error)

    def handle_error(self, request, client_address):
        """A VM that is halted hangs up in mid-call."""

    def provider(self, name, client_id="identity"):
        return CloudEndpoints(
            name=name,
            metadata_url=f"{self.url}/vm-1",
            vm_url=self.url + VM_ID,
            client_id=client_id,
        )

    def kinds_posted(self):
        return [post["kind"] for post in self.posts]

    def answer(self, method, url, headers, body):
        path, query = url.path, parse_qs(url.query)
        if (method, path) == ("POST", "/hook"):
            if "urllib" in headers["User-Agent"]:
                return 403, ""
            self.posts.append(json.loads(body))
            self.webhook_may_answer.wait()
            return 200, "ok"
        if path.startswith("/vm-1/latest/"):
            return self._aws(method, path.removeprefix("/vm-1/latest/"), headers)
        if path.startswith("/vm-1/computeMetadata/") and headers["Metadata-Flavor"] == "Google":
            return self._gcp(method, path.removeprefix("/vm-1/computeMetadata/v1/instance/"), body)
        if "api-version" not in query:
            return 400, ""
        if path.startswith("/vm-1/metadata/") and headers["Metadata"] == "true":
            return self._azure_metadata(path.removeprefix("/vm-1/metadata/"), query)
        if headers["Authorization"] == "Bearer for-identity":
            return self._azure(method, path.removeprefix(VM_ID))
        return 401, ""

    def _aws(self, method, path, headers):
        if (method, path) == ("PUT", "api/token"):
            return 200 if headers["X-aws-ec2-metadata-token-ttl-seconds"] else 400, self.aws_token
        if headers["X-aws-ec2-metadata-token"] != self.aws_token:
            return 401, ""
        if path == "meta-data/spot/instance-action" and self.ends_at:
            at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.ends_at))
            return 200, {"action": "stop", "time": at}
        return 404, ""

    def _gcp(self, method, path, body):
        if method == "PUT":
            self.attributes[path.removeprefix("guest-attributes/")] = body
            return 200, ""
        return (200, "TRUE" if self.ends_at else "FALSE") if path == "preempted" else (404, "")

    def _azure_metadata(self, path, query):
        if path == "scheduledevents":
            event = {"NotBefore": formatdate(self.ends_at, usegmt=True), **self.azure_event}
            return 200, {"DocumentIncarnation": 1, "Events": [event] if self.ends_at else []}
        if path == "identity/oauth2/token" and query["resource"] == [f"{self.url}/"]:
            return 200, {"access_token": f"for-{query['client_id'][0]}"}
        return 400, ""

    def _azure(self, method, path):
        if (method, path) == ("POST", "/deallocate"):
            self.deallocations.append(202 if self.grant["actions"] else 403)
            return self.deallocations[-1], ""
        if (method, path) == ("GET", "/providers/Microsoft.Authorization/permissions"):
            return 200, {"value": [self.grant]}
        return 404, ""
