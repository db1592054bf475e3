"""The network that a group's VMs share, and the security group that each has to itself.

No one machine can own the network, as any may be the last to leave. Listings give it the tags of
a machine that is in it, and the deletion of any member's security group takes it along if it is
empty by then.
"""

import hashlib
import ipaddress
import json
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from gpud.clouds.azure import compute, networks
from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.failures import Denied, InUse
from gpud.clouds.azure.instances import Instances
from gpud.clouds.azure.records import dig, tags_of
from gpud.clouds.errors import Invalid, NotFound, Throttled
from gpud.clouds.interface import Instance, LaunchSpec
from gpud.clouds.tags import Tags

_NETWORK = re.compile(r".*/virtualnetworks/gpud-group-[0-9a-f]{16}")
_FIREWALL = re.compile(
    r"(?P<base>.*)/networksecuritygroups/(?P<network>gpud-group-[0-9a-f]{16})-.+"
)


class Groups:
    def __init__(self, connection: Connection, instances: Instances) -> None:
        self._connection = connection
        self._instances = instances
        self._lock = threading.Lock()  # held while a shared network is made or deleted
        self._joining: Counter[str] = Counter()  # launches under way, by network

    def check(self, region: str) -> None:
        if region in self._connection.settings.security_groups:
            raise Invalid(
                "Each node of a job needs a security group of its own, and an interface takes "
                f"only one. Remove security_groups.{region} under [clouds.azure], or use one node."
            )

    @contextmanager
    def joining(self, spec: LaunchSpec) -> Iterator[None]:
        """Protects the group's network during a launch, as it looks empty until the VM joins it."""
        network_id = self._network_id(spec)
        with self._lock:
            self._joining += Counter([network_id])
        try:
            yield
        finally:
            with self._lock:
                self._joining -= Counter([network_id])

    def ensure(self, spec: LaunchSpec, deadline: float) -> tuple[str, str]:
        """Returns the ids of the subnet and of a security group that lets no peer in yet."""
        connection, region, tags = self._connection, spec.offer.region, spec.tags
        network_id = self._network_id(spec)
        name = f"{network_id.rpartition('/')[2]}-{tags.machine_id}"
        group_id = connection.id_of("Microsoft.Network/networkSecurityGroups", name)
        # The security group is made first, as its deletion is what deletes the shared network.
        begun = networks.put(connection, group_id, region, tags, self._rules([]))
        if (subnet_id := connection.settings.subnets.get(region)) is None:
            subnet_id = networks.subnet_in(network_id)
            with self._lock:
                making = networks.put(connection, network_id, region, tags, networks.NETWORK)
                connection.rest.wait(making, deadline)
        connection.rest.wait(begun, deadline)
        return subnet_id, group_id

    def allow_peers(self, instance: Instance, addresses: Sequence[str]) -> None:
        interface = self._instances.interface(compute.get(self._connection, instance.id))
        try:
            sources = sorted({str(ipaddress.IPv4Address(each)) for each in addresses})
        except ValueError as error:
            raise Invalid(f"A group's nodes are named by address: {error!s:.100}.") from None
        if interface is None:
            raise Throttled(f"{instance.short_id} has no interface yet.")
        group_id = (dig(interface, "properties", "networkSecurityGroup", "id") or "").lower()
        if not _FIREWALL.fullmatch(group_id):
            raise Invalid(f"{instance.short_id} was not launched in a group.")
        connection, rules = self._connection, self._rules(sources)
        begun = networks.put(connection, group_id, instance.region, instance.tags, rules)
        connection.rest.wait(begun)

    def leave(self, firewall_id: str) -> None:
        """Deletes the group's shared network if it is empty. Call it before deleting a firewall."""
        if parts := _FIREWALL.fullmatch(firewall_id):
            # A login that may not delete networks uses its company's.
            with suppress(InUse, Denied):
                self.delete_network(f"{parts['base']}/virtualnetworks/{parts['network']}")

    def delete_network(self, network_id: str) -> None:
        rest = self._connection.rest
        with suppress(NotFound):
            with self._lock:
                if self._joining[network_id]:
                    raise InUse("Another node is joining the group's network.")
                headers = rest.call("DELETE", network_id).headers
            rest.wait(headers)

    def _network_id(self, spec: LaunchSpec) -> str:
        identity = json.dumps([spec.tags.owner, spec.group, spec.offer.region])
        name = f"gpud-group-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        return self._connection.id_of("Microsoft.Network/virtualNetworks", name)

    def _rules(self, peers: Sequence[str]) -> Record:
        """Denies all but SSH and the peers, as Azure's defaults open every port to the network."""
        network = {"sourceAddressPrefix": "VirtualNetwork"}
        rules = [
            networks.ssh_rule(self._connection.settings.allow_from),
            networks.rule("network-ssh", 3900, "Allow", "Tcp", "22", network),
            networks.rule("network", 4000, "Deny", "*", "*", network),
        ]
        if peers:
            named = {"sourceAddressPrefixes": list(peers)}
            rules.append(networks.rule("peers", 1100, "Allow", "*", "*", named))
        return {"securityRules": rules}


def is_shared(network_id: str) -> bool:
    return bool(_NETWORK.fullmatch(network_id))


def occupants(interfaces: Iterable[Record]) -> dict[str, Tags]:
    """For each shared network that is in use, the tags of one of the machines in it."""
    found = {}
    for interface in interfaces:
        for each in dig(interface, "properties", "ipConfigurations") or ():
            subnet_id = (dig(each, "properties", "subnet", "id") or "").lower()
            network_id = subnet_id.partition("/subnets/")[0]
            if is_shared(network_id) and (tags := tags_of(interface)):
                found[network_id] = tags
    return found
