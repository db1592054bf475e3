"""The two firewall rules of a group's instance: one shuts its ports, and one lets its peers in.

Both belong to its machine alone, so the machines of a group can go in any order.
"""

import ipaddress
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.naming import vm_path
from gpud.clouds.gcp.network import ANYWHERE, PRIORITY, RULE_WAIT_S, add_rule, labels_of, rule_name
from gpud.clouds.interface import Instance
from gpud.clouds.tags import TOKEN_KEY, Tags

# SSH is left to the rules that govern it for any machine, whatever their priority.
_ALL_BUT_SSH = [
    {"I_p_protocol": "tcp", "ports": ["0-21", "23-65535"]},
    *({"I_p_protocol": name} for name in ("udp", "icmp", "esp", "ah", "sctp", "ipip")),
]


def shut(api: Api, network: str, region: str, tags: Tags) -> str:
    """Closes a node's ports, which the default network leaves open, and returns its network tag."""
    if network.split("/")[1] != api.project:
        raise Invalid(
            f"A job on several nodes needs firewall rules of its own, and those of {network} "
            "belong to another project. Choose one of this project's networks under [clouds.gcp]."
        )
    target = _target(network, region, tags)
    deny = {"denied": _ALL_BUT_SSH, "source_ranges": [ANYWHERE], "priority": PRIORITY + 1}
    with _needing_rules():
        earlier = api.find(_peers_path(target), wire.Firewall)
        if earlier and labels_of(earlier).get(TOKEN_KEY) != tags.token:
            # The addresses in an earlier instance's rule may be other VMs' by now.
            _close(api, target)
        add_rule(api, target, "shut", deny, network, region, tags)
    return target


class Peers:
    def __init__(self, api: Api) -> None:
        self._api = api

    def allow_peers(self, instance: Instance, addresses: Sequence[str]) -> None:
        api = self._api
        try:
            ranges = sorted({f"{ipaddress.IPv4Address(each)}/32" for each in addresses})
        except ValueError as error:
            raise Invalid(f"A group's nodes are named by address: {error!s:.100}.") from None
        vm = api.get(vm_path(instance.id), wire.Vm)
        network = wire.path_of(vm.network_interfaces[0].network)
        target = _target(network, instance.region, instance.tags)
        if target not in vm.tags.items:
            raise Invalid(f"{vm.name} was not launched in a group.")
        with _needing_rules():
            if found := api.find(_peers_path(target), wire.Firewall):
                if sorted(found.source_ranges) == ranges:
                    return
                # The rule is replaced, as updating it needs one more permission.
                _close(api, target)
            if ranges:  # a rule with none would match every address
                every_port = [{"I_p_protocol": "all"}]
                allow = {"allowed": every_port, "source_ranges": ranges, "priority": PRIORITY - 1}
                add_rule(api, target, "peers", allow, network, instance.region, instance.tags)


def _target(network: str, region: str, tags: Tags) -> str:
    return rule_name(tags, region, network, "group")


def _peers_path(target: str) -> str:
    return f"global/firewalls/{target}-peers"


def _close(api: Api, target: str) -> None:
    with suppress(NotFound):
        api.complete("delete", _peers_path(target), None, RULE_WAIT_S)


@contextmanager
def _needing_rules() -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        # The usual advice, to name an existing rule in the settings, would not help here.
        raise Invalid(
            error.cause,
            "A job on several nodes needs firewall rules of its own: see "
            "docs/permissions/gcp-role.yaml.",
        ) from None
