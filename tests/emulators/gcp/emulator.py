"""A stand-in Google Cloud for the real google-cloud-compute and google-auth.

    with GcpEmulator() as gcp:                  # or the `gcp` fixture in fixtures.py
        cloud = gcp.open(folder)
        config = f"[clouds.gcp]\\n{gcp.settings_toml}"    # with gcp.login in the environment

To arrange things                                   To see what happened
    gcp.run_vms()                                       gcp.calls, gcp.operations()
    gcp.conditions.full.add(ZONE_OR_REGION)             gcp.instances(), gcp.instance(ID)
    gcp.conditions.quotas["", "GPUS_ALL_REGIONS"] = 0   gcp.instance(ID).guest.home (a folder)
    gcp.delays.call = 0.1, and see `Conditions`         gcp.leftovers()
    gcp.catalog.set_price(REGION, PART, spot=1.4)
    gcp.catalog.grow_to(regions=40)                 To act as someone else
    gcp.identity.is_expired = True, .log_in()           gcp.console(VERB, PATH)
    gcp.networks.add_network(...), .add_rule(...)       gcp.power_off(ID), gcp.interrupt(ID)
    gcp.fail(OPERATION), gcp.throttle(OPERATION)        gcp.delays.notice = SECONDS
    gcp.lose_reply(OPERATION), gcp.heal()               gcp.instance(ID).guest.set_gpu(PERCENT)
    with gcp.holding_reply(OPERATION) as done:          gcp.quotas.decide(REQUEST_ID)
    gcp.add_stranger(NAME), a VM made in the console

An operation is named as in its discovery document, less the API: "instances.insert".
`gcp.fail("services.skus.list")` breaks the price feed.
"""

import json
import math
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from gpud.clouds.gcp.cloud import GcpCloud
from gpud.clouds.gcp.settings import GcpSettings
from tests.emulators.agent_vm import AgentVm
from tests.emulators.clock import Clocked
from tests.emulators.faults import Fault
from tests.emulators.gcp import metadata
from tests.emulators.gcp.catalog import Catalog
from tests.emulators.gcp.conditions import Conditions
from tests.emulators.gcp.errors import GcpError, invalid, not_found
from tests.emulators.gcp.identity import Identity
from tests.emulators.gcp.instances import Instances
from tests.emulators.gcp.methods import Methods
from tests.emulators.gcp.model import model_of
from tests.emulators.gcp.networks import Networks
from tests.emulators.gcp.project import Project, name_in
from tests.emulators.gcp.quotas import Quotas
from tests.emulators.gcp.server import Server
from tests.emulators.gcp.storage import Storage
from tests.emulators.gcp.strangers import console_request
from tests.emulators.vm import GUEST_METADATA_URL, Disks, require_vms

_ENDPOINTS = {
    "compute_url": "compute",
    "billing_url": "cloudbilling",
    "quotas_url": "cloudquotas",
    "oslogin_url": "oslogin",
    "resource_manager_url": "cloudresourcemanager",
    "oauth_url": "oauth2",
    "metadata_url": "metadata/host",  # of the VM on which gpud itself runs
}


@dataclass
class Call:
    operation: str
    path: str  # from "projects/" on
    places: dict = field(repr=False)  # the values in the path
    query: dict = field(repr=False)
    body: dict | None = field(repr=False)
    version: str | None = None  # of the API, if the call names one
    error: str | None = None  # the reason with which it was refused


class GcpEmulator(Clocked):
    account = "example-project"

    def __init__(self, tls=None):
        """`tls` is an `ssl.SSLContext` to serve HTTPS with."""
        self.conditions = Conditions()
        self.delays = self.conditions.delays
        self.catalog = Catalog()
        self.calls = []
        super().__init__(GcpError)
        self._gcloud = tempfile.TemporaryDirectory(prefix="gpud-gcloud-")
        self._contents = Disks()
        self._server = Server(self._answer, tls)
        self.url = self._server.url

        self.identity = Identity(Path(self._gcloud.name))
        self.project = Project(self.account, self.catalog, self.conditions)
        self.storage = Storage(self.project, self._contents)
        self.networks = Networks(self.project)
        self.quotas = Quotas(self.project)
        parts = self.project, self.storage, self.networks, self.quotas, self.identity
        self._instances = Instances(*parts, f"{self.url}/metadata")
        self._methods = Methods(*parts, self._instances)
        self.default_network = self.networks.add_network("default", [])
        self._subnetted = set()
        self._clock.start()

    @property
    def login(self):
        """The variables with which a shell reaches this project, and reads no real files."""
        return {"CLOUDSDK_CONFIG": self._gcloud.name, "GOOGLE_CLOUD_PROJECT": self.account}

    @property
    def endpoints(self):
        own = {setting: f"{self.url}/{api}" for setting, api in _ENDPOINTS.items()}
        return {**own, "vm_metadata_url": GUEST_METADATA_URL}

    @property
    def settings_toml(self):
        return "".join(f'{setting} = "{url}"\n' for setting, url in self.endpoints.items())

    def settings(self, **changes):
        return GcpSettings(**{**self.endpoints, **changes})

    def open(self, folder, variables=None, **changes):
        login = self.login if variables is None else variables
        return GcpCloud(self.settings(**changes), folder, login)

    def run_vms(self, kind=None):
        """Give each later instance a real SSH server, and run its user data. May skip the test."""
        if kind is None:
            require_vms()
        self._instances.guest_kind = kind or AgentVm

    def operations(self):
        return [call.operation for call in self.calls]

    def instances(self):
        with self._settled():
            return list(self._instances.by_number.values())

    def instance(self, instance_id):
        return next(each for each in self.instances() if each.id == instance_id)

    def leftovers(self):
        """The ids of all that a new project would not have, whether tagged or not."""
        with self._settled():
            project = self.project
            zonal = [*project.all("zones/*/instances"), *project.all("zones/*/disks")]
            stored = [*project.all("global/images"), *project.all("global/snapshots")]
            return [
                *(f"{name_in(each['zone'])}/{each['name']}" for each in zonal),
                *(project.resolve(each["selfLink"]) for each in stored),
                *(each["name"] for each in project.all("global/firewalls")),
            ]

    def console(self, verb, path, body=None, **query):
        """A Compute Engine call by the user, which is not recorded and meets no fault."""
        path = f"compute/v1/{self.project.resolve(path)}"
        method, call = self._read(verb, "compute", path, query, body)
        with self._settled():
            return json.loads(self._carry_out("compute", method, call))

    def add_stranger(self, name, zone="us-central1-a", **changes):
        """Gives its id once it runs. `changes` are to `console_request`."""
        if f"{self.project.path}/global/firewalls/theirs" not in self.project.records:
            self.networks.add_rule(self.default_network, "theirs", targetTags=["theirs"])
        with self._settled():
            self.console("POST", f"zones/{zone}/instances", console_request(name, zone, **changes))
            self.project.settle(hurry=True)
        return f"{zone}/{name}"

    def attach_disk(self, instance_id, name):
        """A data disk that goes with the instance."""
        with self._settled():
            self._instances.attach_disk(self.instance(instance_id), name)

    def lets_in(self, instance_id, source, port, protocol="tcp"):
        with self._settled():
            return self.networks.lets_in(self.instance(instance_id).record, source, port, protocol)

    def admitted(self, instance_id):
        """The single addresses that the rules name, and let reach any port."""
        with self._settled():
            rules = self.project.all("global/firewalls")
            named = {r[:-3] for rule in rules for r in rule.get("sourceRanges", ()) if "/32" in r}
            ways = [(port, protocol) for port in (1, 22, 65535) for protocol in ("tcp", "udp")]
            return {a for a in named if all(self.lets_in(instance_id, a, *way) for way in ways)}

    def power_off(self, instance_id, operation_type="compute.instances.guestTerminate"):
        """As if from inside the guest, or by what else leaves an operation of that type."""
        with self._settled():
            self._instances.shut_down(self.instance(instance_id), operation_type)

    def interrupt(self, instance_id):
        """The notice comes now, and the shutdown after the VM's notice duration."""
        with self._settled():
            self._instances.preempt(self.instance(instance_id))

    def fail(self, operation, reason="backendError", status=503, message="", times=math.inf):
        error = GcpError(status, reason, message or "The request failed.")
        self._set_fault(operation, Fault(times, error=error))

    def throttle(self, operation, times=math.inf):
        self.fail(operation, "rateLimitExceeded", 403, "Rate Limit Exceeded", times)

    def reply_with(self, operation, reply):
        """Answer with this JSON, such as a recorded reply, and do nothing."""
        self._set_fault(operation, Fault(math.inf, reply=json.dumps(reply).encode()))

    def _answer(self, verb, api, path, query, headers, body):
        with self._noting_defects():
            if api == "metadata":
                return self._answer_metadata(verb, path, query, headers, body)
            time.sleep(self.delays.call)
            if api == "oauth2":
                answers = {"token": self.identity.exchange, "tokeninfo": self.identity.describe}
                self.calls.append(Call(f"oauth2.{path}", path, {}, {}, None))
                return answers[path](body)
            body, version = json.loads(body) if body else None, headers["X-Goog-Api-Version"]
            if version and not self.conditions.knows_api_versions:
                raise invalid(f"Invalid API version '{version}'.")
            method, call = self._read(verb, api, path, query, body, version)
            self.calls.append(call)
            try:
                self.identity.check((headers["Authorization"] or "").removeprefix("Bearer "))
                self._check_quota_project(api, headers)
                return self._meet_fault(api, method, call)
            except GcpError as error:
                call.error = error.reason
                raise
        raise GcpError(500, "internalError", "The emulator failed.")

    def _read(self, verb, api, path, query, body, version=None):
        model = model_of(api)
        method, places = model.route(verb, path)
        model.check_request(method, places, query, body, version)
        operation = method["id"].partition(".")[2]
        path = path[path.find("projects/") :]
        return method, Call(operation, path, places, query, body, version)

    def _check_quota_project(self, api, headers):
        if (named := headers["X-Goog-User-Project"]) == self.account:
            self.project.require("serviceusage.services.use")
        elif named and named not in self.conditions.quota_projects:
            message = f"The {api} API has not been used in project {named}, or it is disabled."
            raise GcpError(403, "PERMISSION_DENIED", message)
        elif (
            not named
            and api in ("cloudquotas", "oslogin")
            and not self.identity.service_account_keys
        ):
            message = f"The {api} API requires a quota project, which is not set by default."
            raise GcpError(403, "PERMISSION_DENIED", message)

    def _meet_fault(self, api, method, call):
        with self._settled():
            fault = self._take_fault(call.operation)
            reply = self._carry_out(api, method, call) if fault.takes_effect else fault.reply
        fault.before_the_reply()
        return reply

    def _carry_out(self, api, method, call):
        reply = self._methods.answer(call)
        if isinstance(reply, bytes):
            return reply
        model_of(api).check_reply(method, reply)
        return json.dumps(reply).encode()

    def _answer_metadata(self, verb, path, query, headers, body):
        if headers["Metadata-Flavor"] != "Google":
            raise GcpError(403, "forbidden", "Missing Metadata-Flavor:Google header.")
        number, _, path = path.partition("/computeMetadata/v1/")
        if number != "host":
            instance = self._instances.by_number.get(number)
            return metadata.answer(instance, verb, path, query, body)
        self.calls.append(Call("metadata", path, {}, {}, None))
        if path == "instance/service-accounts/default/token":
            return self.identity.issue()
        if path == "project/project-id":
            return self.account.encode()
        raise not_found(path)

    def _settle(self):
        for region in set(self.catalog.regions) - self._subnetted:
            self.networks.add_subnet(self.default_network, region, "default")
            self._subnetted.add(region)
        self.storage.settle()
        self._instances.settle()
        self.project.settle()

    def _close(self):
        self._server.close()
        with self._lock:
            for instance in self._instances.by_number.values():
                instance.guest.halt()
            self._contents.close()
        self._gcloud.cleanup()
