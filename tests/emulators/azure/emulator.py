"""A stand-in Azure for the real SDKs: the login service, Resource Manager and the retail feed.

    with AzureEmulator() as azure:              # or the `azure` fixture in fixtures.py
        cloud = azure.open(folder)
        config = "[clouds.azure]\\n" + azure.settings_toml      # with azure.login in the shell

To arrange things                                   To see what happened
    azure.run_vms()                                     azure.calls, azure.operations()
    azure.conditions.full.add(ZONE_OR_REGION)           azure.instances(), azure.instance(ID)
    azure.conditions.quotas[REGION, "lowPriorityCores"] azure.instance(ID).state, .guest.home
    azure.delays.call = 0.1, and see `Delays`           azure.leftovers()
    azure.catalog.set_price(REGION, SIZE, spot=1.4)
    azure.catalog.serve_all_regions()               To act as someone else
    azure.user.is_expired = True                        azure.power_off(ID), azure.deallocate(ID)
    azure.confine(GROUP, CONTRIBUTOR)                   azure.interrupt(ID, notice_s=30)
    azure.fail(OPERATION), azure.throttle(OPERATION)    azure.decide_quota(REQUEST_ID)
    azure.ignore(OPERATION), azure.heal()               azure.add(TYPE, NAME, REGION, PROPERTIES)
    azure.lose_reply(OPERATION)                         azure.instance(ID).guest.set_gpu(PERCENT)
    with azure.holding_reply(OPERATION) as done:        azure.hurry()
    azure.add_stranger(NAME), a VM made in the portal

An operation is a right without its provider, such as "virtualMachines/write" or
"virtualMachines/deallocate/action"; "prices" is the retail feed. The regions are eastus (the
cheapest), northeurope, westus2 and westcentralus, which has no zones.
"""

import json
import math
import shutil
import tempfile
import time
from pathlib import Path

from gpud.clouds.azure.cloud import AzureCloud
from gpud.clouds.azure.settings import AzureSettings
from tests.emulators.agent_vm import AgentVm
from tests.emulators.azure import metadata
from tests.emulators.azure.access import OWNER, Access, Principal
from tests.emulators.azure.account import Account
from tests.emulators.azure.manager import Manager
from tests.emulators.azure.server import Server, certify
from tests.emulators.azure.strangers import SSH_FOR_ALL, portal_request
from tests.emulators.azure.wire import ArmError, Call, Reply
from tests.emulators.clock import Clocked
from tests.emulators.faults import Fault
from tests.emulators.serving import LostReply
from tests.emulators.vm import GUEST_METADATA_URL, require_vms

_FEED = "/api/retail/prices"
_SERVE_A_WHOLE_LAB = (
    "resourcegroups",
    "userassignedidentities",
    "roledefinitions",
    "roleassignments",
)


class AzureEmulator(Clocked):
    def __init__(self, tls=False):
        """With `tls`, all is served over HTTPS, which the guards of emulated VMs would distrust."""
        self.account = Account()
        self.subscription = self.account.subscription
        self.catalog, self.conditions = self.account.catalog, self.account.conditions
        self.delays, self.limits = self.account.delays, self.account.limits
        self.access = Access(self.account)
        self.user = self.access.user
        self._manager = Manager(self.account, self.access)
        self._compute, self.quotas = self._manager.compute, self._manager.quotas
        self.calls = []
        super().__init__(ArmError)
        self._folder = Path(tempfile.mkdtemp(prefix="gpud-azure-"))
        context, self.ca_bundle = certify(self._folder)
        self._server = Server(self._answer, context if tls else None)
        self._authority = Server(self._answer_login, context)
        self.url = self.account.url = self._server.url
        self._clock.start()

    @property
    def login(self):
        """The variables with which a shell reaches this account, and reads no real Azure files."""
        return {
            "AZURE_TENANT_ID": self.access.tenant,
            "AZURE_CLIENT_ID": self.user.client_id,
            "AZURE_CLIENT_SECRET": self.access.secret,
            "AZURE_SUBSCRIPTION_ID": self.subscription,
            "AZURE_CONFIG_DIR": str(self._folder),
        }

    @property
    def settings_toml(self):
        """The lines of the [clouds.azure] table."""
        return "".join(f"{name} = {json.dumps(url)}\n" for name, url in self._endpoints().items())

    @property
    def peers(self):
        """The address and port from which each connection came."""
        return self._server.peers | self._authority.peers

    def settings(self, **changes):
        return AzureSettings(**{**self._endpoints(), **changes})

    def open(self, folder, variables=None, **changes):
        login = self.login if variables is None else variables
        return AzureCloud(self.settings(**changes), folder, login)

    def run_vms(self, kind=None):
        """Give each later VM a real SSH server, and run its user data. May skip the test."""
        if kind is None:
            require_vms()
        self._compute.guest_kind = kind or AgentVm

    def operations(self):
        return [call.operation for call in self.calls]

    def instances(self):
        with self._settled():
            return list(self._compute.machines.values())

    def instance(self, instance_id):
        with self._settled():
            return self._compute.find(instance_id)

    def leftovers(self):
        """The ids of all that exists and serves less than a whole lab, whether tagged or not."""
        with self._settled():
            return [k for k in self.account.records if k.split("/")[-2] not in _SERVE_A_WHOLE_LAB]

    def add_group(self, name):
        path = f"{self.account.scope}/resourcegroups/{name}"
        self.account.put(path, {"location": self.catalog.regions[0]})
        return path

    def add(self, resource_type, name, region, properties):
        """Something that the company has made, in a group of its own. Gives its id."""
        path = f"{self.add_group('company')}/providers/Microsoft.{resource_type}/{name}"
        return self.account.put(path, {"location": region, "properties": properties})["id"]

    def add_stranger(self, name, region="eastus", **changes):
        """Gives its id once it runs. `changes` are to `portal_request`."""
        with self._settled():
            subnets = {"subnets": [{"name": "default", "properties": {}}]}
            network = self.add("Network/virtualNetworks", f"{name}-vnet", region, subnets)
            rules = {"securityRules": [{"name": "SSH", "properties": SSH_FOR_ALL}]}
            group = self.add("Network/networkSecurityGroups", f"{name}-nsg", region, rules)
            body = portal_request(name, region, f"{network}/subnets/default", group, **changes)
            path = f"{self.add_group('company')}/providers/Microsoft.Compute/virtualMachines/{name}"
            someone = Principal(grants=[(self.account.scope, OWNER)])
            self._compute.create(Call("PUT", path, {}, {}, body, someone))
            self.hurry()
        return path.lower()

    def lets_in(self, instance_id, source, port, protocol="Tcp"):
        """`source` is taken to be in the same network."""
        with self._settled():
            vm = self.instance(instance_id).record
            return self._manager.network.lets_in(vm, source, port, protocol)

    def admitted(self, instance_id):
        """The single addresses that the rules name, and let reach any port."""
        with self._settled():
            rules = self._manager.network.rules_of(self.instance(instance_id).record)
            named = {a for r in rules for a in r.get("sourceAddressPrefixes", ()) if "/" not in a}
            ways = [(port, protocol) for port in (1, 22, 65535) for protocol in ("Tcp", "Udp")]
            return {a for a in named if all(self.lets_in(instance_id, a, *way) for way in ways)}

    def confine(self, group, *roles):
        """Leave the user only these roles, in a resource group that exists."""
        self.user.grants[:] = [(self.add_group(group), role) for role in roles]

    def power_off(self, instance_id):
        """As if from inside the guest."""
        with self._settled():
            self._compute.power_off(self.instance(instance_id))

    def deallocate(self, instance_id):
        """As if in the portal."""
        with self._settled():
            self._compute.release(self.instance(instance_id), "deallocate", "grace@example.com")

    def interrupt(self, instance_id, notice_s=0):
        with self._settled():
            machine = self.instance(instance_id)
            machine.events.append(metadata.eviction_notice(machine, notice_s))
            self.account.later(notice_s, lambda: self._compute.evict(machine))

    def run_daily_shutdowns(self):
        with self._settled():
            self._compute.run_schedules()

    def hurry(self):
        """End now every delay that has begun."""
        with self._settled():
            self.account.settle(until=math.inf)

    def decide_quota(self, request_id, refusal=None):
        with self._settled():
            self.quotas.decide(request_id, refusal)

    def fail(self, operation, code="InternalServerError", status=500, message="", times=math.inf):
        error = ArmError(code, message or "The request failed.", status)
        self._set_fault(operation, Fault(times, error=error))

    def throttle(self, operation, times=math.inf, retry_after_s=None):
        headers = {} if retry_after_s is None else {"Retry-After": str(retry_after_s)}
        error = ArmError("TooManyRequests", "Too many requests.", 429, headers)
        self._set_fault(operation, Fault(times, error=error))

    def reply_with(self, operation, content):
        """Answer with these bytes, and do nothing."""
        self._set_fault(operation, Fault(math.inf, reply=content))

    def _endpoints(self):
        return {
            "management_url": self.url,
            "authority_url": self._authority.url,
            "prices_url": self.url + _FEED,
            "ca_bundle": str(self.ca_bundle),
            "vm_metadata_url": GUEST_METADATA_URL,
        }

    def _answer_login(self, call):
        time.sleep(self.delays.call)
        with self._noting_defects():
            return self.access.login_service(call, self._authority.url)
        raise LostReply

    def _answer(self, call):
        with self._noting_defects():
            if call.path.startswith(("/guests/", "/blobs/")):
                with self._settled():
                    return self._answer_about_a_vm(call)
            self.calls.append(call)
            time.sleep(self.delays.call)
            with self._settled():
                fault = self._take_fault(call.operation)
                canned = Reply(status=202) if fault.reply is None else Reply(fault.reply)
                reply = self._carry_out(call) if fault.takes_effect else canned
            fault.before_the_reply()
            return reply
        raise ArmError("InternalServerError", "The emulator failed.", 500)

    def _answer_about_a_vm(self, call):
        _, service, key, path = f"{call.path}/".split("/", 3)
        machine = next((m for m in self._compute.machines.values() if m.key == key), None)
        if machine is None:
            return Reply(status=404)
        if service == "guests":
            return metadata.answer(call, path.strip("/"), machine, self.access)
        assert not call.headers["Authorization"], "a token for the manager went to blob storage"
        if self.conditions.log_goes_with_host and machine.power == "deallocated":
            return Reply(status=404)
        console = b"" if self.conditions.log_lacks_console else machine.guest.console()
        return Reply(console + b"\0" * 512)  # a page blob is padded

    def _carry_out(self, call):
        if call.path == _FEED:
            self.limits.admit_to_feed(call)
            result = self.catalog.feed(call, self.url + _FEED, self.conditions.page_size)
        else:
            result = self._manager.answer(call)
        reply = result if isinstance(result, Reply) else Reply(result)
        if not isinstance(reply.body, bytes | None):
            reply.body = json.dumps(reply.body).encode()  # now, as its records go on changing
        return reply

    def _settle(self):
        self.account.settle()
        self.account.settle()  # what the first round wrote to the activity log
        self._compute.settle()

    def _close(self):
        self._server.close()
        self._authority.close()
        with self._lock:
            for machine in self._compute.machines.values():
                machine.guest.halt()
            self._manager.storage.contents.close()
        shutil.rmtree(self._folder)
