"""The subnet and security group of a VM: the company's, or a pair made for its machine."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpud.clouds.azure.connection import Connection, Headers, Record
from gpud.clouds.azure.records import dig, region_of, tags_of
from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.tags import Tags

_ADDRESSES = "10.213.0.0/24"
_SUBNET = "gpud"
NETWORK: Record = {
    "addressSpace": {"addressPrefixes": [_ADDRESSES]},
    "subnets": [{"name": _SUBNET, "properties": {"addressPrefix": _ADDRESSES}}],
}


def check(connection: Connection, region: str) -> None:
    """Raises `Invalid` if a VM in the settings' network could not be reached, or stop itself."""
    settings = connection.settings
    if subnet_id := settings.subnets.get(region):
        with _naming(f"subnets.{region}"):
            _check_subnet(connection, region, subnet_id)
    elif not settings.public_ip:
        raise Invalid(
            f"With public_ip = false, a VM in {region} needs a subnet that you can reach. "
            f"Set subnets.{region} under [clouds.azure]."
        )
    if group_id := settings.security_groups.get(region):
        with _naming(f"security_groups.{region}"):
            _check_region(connection.rest.get(group_id), region)
    elif not settings.allow_from:
        raise Invalid("allow_from under [clouds.azure] is empty, so nobody could log in.")


def ensure(connection: Connection, region: str, tags: Tags, deadline: float) -> tuple[str, str]:
    """Returns the ids of the subnet and the security group, which are made if they are missing."""
    settings = connection.settings
    name = f"gpud-{tags.machine_id}-{tags.owner[:20]}-{region}"
    subnet_id, group_id = settings.subnets.get(region), settings.security_groups.get(region)
    begun = []
    if subnet_id is None:
        network_id = connection.id_of("Microsoft.Network/virtualNetworks", name)
        subnet_id = subnet_in(network_id)
        begun.append(put(connection, network_id, region, tags, NETWORK))
    if group_id is None:
        group_id = connection.id_of("Microsoft.Network/networkSecurityGroups", name)
        rules = {"securityRules": [ssh_rule(settings.allow_from)]}
        begun.append(put(connection, group_id, region, tags, rules))
    for headers in begun:
        connection.rest.wait(headers, deadline)
    return subnet_id, group_id


def put(
    connection: Connection, resource_id: str, region: str, tags: Tags, properties: Record
) -> Headers:
    """Begins making a network or a security group, unless it exists with the same rules."""
    found = connection.rest.find(resource_id)
    if found and not ((theirs := tags_of(found)) and theirs.owner == tags.owner):
        raise Invalid(f"{resource_id} is not gpud's. Delete it, or use another resource_group.")
    is_ready = dig(found, "properties", "provisioningState") == "Succeeded"
    if found and is_ready and _sources(found["properties"]) == _sources(properties):
        return {}
    body = {"location": region, "tags": tags.to_labels(), "properties": properties}
    headers: Headers = connection.rest.call("PUT", resource_id, body).headers
    return headers


def subnet_in(network_id: str) -> str:
    return f"{network_id}/subnets/{_SUBNET}"


def ssh_rule(sources: tuple[str, ...]) -> Record:
    return rule("ssh", 1000, "Allow", "Tcp", "22", {"sourceAddressPrefixes": list(sources)})


def rule(
    name: str, priority: int, access: str, protocol: str, ports: str, source: Record
) -> Record:
    return {
        "name": name,
        "properties": {
            "priority": priority,
            "direction": "Inbound",
            "access": access,
            "protocol": protocol,
            **source,
            "sourcePortRange": "*",
            "destinationAddressPrefix": "*",
            "destinationPortRange": ports,
        },
    }


def _sources(properties: Record) -> set[tuple[str, str]]:
    return {
        (each["name"], source)
        for each in properties.get("securityRules", ())
        if each["name"] in ("ssh", "peers")
        for source in each["properties"].get("sourceAddressPrefixes", ())
    }


def _check_subnet(connection: Connection, region: str, subnet_id: str) -> None:
    rest, has_public_ip = connection.rest, connection.settings.public_ip
    network_id, _, name = subnet_id.lower().rpartition("/subnets/")
    network = rest.get(network_id)
    _check_region(network, region)
    subnets = {each["name"].lower(): each for each in dig(network, "properties", "subnets") or ()}
    if name not in subnets:
        raise Invalid(f"Its network has no subnet {name}.")
    subnet, hop = subnets[name]["properties"], "Internet"
    if table_id := dig(subnet, "routeTable", "id"):
        for route in dig(rest.get(table_id), "properties", "routes") or ():
            if route["properties"].get("addressPrefix") == "0.0.0.0/0":
                hop = route["properties"]["nextHopType"]
    has_way_out = has_public_ip or "natGateway" in subnet or subnet.get("defaultOutboundAccess", 1)
    if hop == "None" or (hop == "Internet" and not has_way_out):
        raise Invalid(
            "It has no route to the internet, so a VM could not deallocate itself. "
            "Give it a NAT gateway or a route through a firewall."
        )
    if hop != "Internet" and has_public_ip:
        raise Invalid(
            "Its traffic leaves through a firewall or gateway, so a public address would not "
            "answer. Set public_ip = false."
        )


def _check_region(record: Record, region: str) -> None:
    if region_of(record) != region:
        raise Invalid(f"It is in {region_of(record)}.")


@contextmanager
def _naming(setting: str) -> Iterator[None]:
    try:
        yield
    except (Invalid, NotFound) as error:
        raise Invalid(f"{setting} under [clouds.azure] cannot be used. {error}") from None
