"""The subnet that a machine joins, and the firewall rules that let SSH reach it."""

import hashlib
import ipaddress
import json
import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from gpud.clouds.errors import Invalid
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import PROJECT_ID, Api
from gpud.clouds.gcp.failures import AlreadyExists
from gpud.clouds.gcp.naming import NAME, REGION_KEY
from gpud.clouds.tags import Tags

ANYWHERE = "0.0.0.0/0"
_SSH = [{"I_p_protocol": "tcp", "ports": ["22"]}]
PRIORITY = 900  # ahead of rules made with the default of 1000
RULE_WAIT_S = 15


class Attachment(Struct, frozen=True):
    network: str
    subnet: str
    ranges: tuple[str, ...]  # that may reach SSH
    network_tags: tuple[str, ...] | None  # those of the user's own rule; None if there is none


def check_network(api: Api, region: str) -> Attachment:
    """Finds the subnet and firewall rule that a machine would use, and creates nothing."""
    settings = api.settings
    if named := settings.subnets.get(region):
        subnet = _path(api.project, f"regions/{region}/subnetworks", named, "subnets")
        if not (found := api.find(subnet, wire.Subnet)):
            raise Invalid(f"GCP has no subnet {subnet}.", "Correct subnets under [clouds.gcp].")
        network = wire.path_of(found.network)
    else:
        network = _path(api.project, "global/networks", settings.network, "network")
        subnet = _only_subnet(api, network, region)
    host = network.split("/")[1]
    tags = _tags_of_rule(api, host, network) if settings.firewall else None
    if tags is None and host != api.project:
        raise Invalid(
            f"The firewall of {network} belongs to its own project.",
            "Name a rule there that lets SSH in as firewall under [clouds.gcp].",
        )
    if settings.public_ip and not _has_way_out(api, host, network, tags or ()):
        raise Invalid(
            f"{network} has no route to the internet, so a public address would not answer.",
            "Under [clouds.gcp], choose another network or subnets, or set public_ip = false.",
        )
    return Attachment(network, subnet, tuple(map(_range, settings.allow_from)), tags)


def open_firewall(api: Api, attachment: Attachment, region: str, tags: Tags) -> list[str]:
    """Makes the machine's SSH rules, and returns the network tags that they apply to."""
    if attachment.network_tags is not None:
        return list(attachment.network_tags)
    target = rule_name(tags, region, attachment.network, attachment.ranges)
    # A rule with no ranges would match every address.
    if attachment.ranges:
        allow = {"allowed": _SSH, "source_ranges": attachment.ranges, "priority": PRIORITY}
        add_rule(api, target, "allow", allow, attachment.network, region, tags)
    # Rules add up, and the default network comes with one that lets everyone reach SSH.
    if ANYWHERE not in attachment.ranges:
        deny = {"denied": _SSH, "source_ranges": [ANYWHERE], "priority": PRIORITY + 1}
        add_rule(api, target, "deny", deny, attachment.network, region, tags)
    return [target]


def rule_name(tags: Tags, *purpose: object) -> str:
    """Returns the network tag that some of a machine's rules target. Their names begin with it."""
    identity = [tags.owner, tags.machine_id, *purpose]
    return f"gpud-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]}"


def add_rule(
    api: Api,
    target: str,
    suffix: str,
    effect: Mapping[str, object],
    network: str,
    region: str,
    tags: Tags,
) -> None:
    rule = {
        **effect,
        "name": f"{target}-{suffix}",
        "network": network,
        "target_tags": [target],
        # A firewall rule takes no labels, so they go in its description.
        "description": json.dumps({**tags.to_labels(), REGION_KEY: region}),
    }
    with suppress(AlreadyExists):
        api.complete("insert", "global/firewalls", rule, RULE_WAIT_S)


def labels_of(rule: wire.Firewall) -> dict[str, str]:
    try:
        return msgspec.json.decode(rule.description, type=dict[str, str])
    except msgspec.DecodeError:
        return {}


def _path(project: str, collection: str, text: str, setting: str) -> str:
    if re.fullmatch(NAME, text):
        return f"projects/{project}/{collection}/{text}"
    if re.fullmatch(f"projects/{PROJECT_ID}/{collection}/{NAME}", path := wire.path_of(text)):
        return path
    raise Invalid(
        f"{setting} under [clouds.gcp] has {text!r:.100}, "
        f"but takes a name or projects/PROJECT/{collection}/NAME."
    )


def _only_subnet(api: Api, network: str, region: str) -> str:
    if not (found := api.find(network, wire.Network)):
        raise Invalid(
            f"GCP has no network {network}.",
            "Set network or subnets under [clouds.gcp], "
            "or run `gcloud compute networks create default`.",
        )
    here = [wire.path_of(each) for each in found.subnetworks if f"/regions/{region}/" in each]
    automatic = [each for each in here if wire.last_part(each) == wire.last_part(network)]
    if len(automatic or here) != 1:
        raise Invalid(
            f"{network} has {len(here) or 'no'} subnets in {region}.",
            f'Name one under [clouds.gcp]: subnets = {{ {region} = "NAME" }}.',
        )
    return (automatic or here)[0]


def _has_way_out(api: Api, host: str, network: str, tags: tuple[str, ...]) -> bool:
    return any(
        (wire.path_of(route.network), route.dest_range) == (network, ANYWHERE)
        and route.next_hop_gateway
        and (not route.tags or set(route.tags) & set(tags))
        for route in api.items(f"projects/{host}/global/routes", wire.Route)
    )


def _tags_of_rule(api: Api, host: str, network: str) -> tuple[str, ...]:
    path = _path(host, "global/firewalls", api.settings.firewall, "firewall")
    rule = api.find(path, wire.Firewall)
    if rule is None:
        problem = "does not exist"
    elif wire.path_of(rule.network) != network:
        problem = f"is not in {network}"
    elif rule.disabled or rule.direction != "INGRESS" or not any(map(_is_ssh, rule.allowed)):
        problem = "does not let SSH in"
    elif api.settings.service_account not in (
        rule.target_service_accounts or [api.settings.service_account]
    ):
        problem = f"is only for the service account {rule.target_service_accounts[0]}"
    else:
        # One tag is enough, and each further one may bring other rules with it.
        return rule.target_tags[:1]
    raise Invalid(f"The rule {path} {problem}.", "Correct firewall under [clouds.gcp].")


def _is_ssh(allowed: wire.Allowed) -> bool:
    spans = [ports.split("-") for ports in allowed.ports]
    covers_22 = not spans or any(int(span[0]) <= 22 <= int(span[-1]) for span in spans)
    return allowed.protocol in ("tcp", "6", "all") and covers_22


def _range(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text.strip(), strict=False))
    except ValueError:
        raise Invalid(
            f'allow_from under [clouds.gcp] has {text!r:.60}, not a range like "203.0.113.0/24".'
        ) from None
