"""Networks and security groups, and the interface and address that a VM declares inline."""

import ipaddress
import uuid

from tests.emulators.azure.wire import ArmError, Reply, check
from tests.emulators.vm import loopback_address

_MODELS = {"virtualnetworks": "VirtualNetwork", "networksecuritygroups": "NetworkSecurityGroup"}
_AT = "Network/{}/operations"
_IN_USE = {
    "virtualnetworks": "InUseSubnetCannotBeDeleted",
    "networksecuritygroups": "InUseNetworkSecurityGroupCannotBeDeleted",
    "publicipaddresses": "PublicIPAddressCannotBeDeleted",
    "networkinterfaces": "NicInUse",
}


class Network:
    def __init__(self, account, access):
        self._account, self._access = account, access

    def put(self, call, kind):
        check(call.body, "network", _MODELS[kind])
        self._require_settled(call.id)
        rules = [each["properties"] for each in call.body["properties"].get("securityRules", ())]
        if len({rule["priority"] for rule in rules}) < len(rules):
            raise ArmError("SecurityRuleConflict", "Rules cannot have the same priority.")
        for rule in rules:
            if not (rule.get("sourceAddressPrefix") or rule.get("sourceAddressPrefixes")):
                raise ArmError("SecurityRuleParameterContainsInvalidCharacters", "No source.")
            for source in rule.get("sourceAddressPrefixes", ()):  # a list takes no service tag
                try:
                    ipaddress.ip_network(source)
                except ValueError:
                    raise ArmError("SecurityRuleInvalidAddressPrefix", source) from None
        record = self._account.put(call.path, call.body)
        record["properties"]["provisioningState"] = "Updating"
        done = {"provisioningState": "Succeeded"}
        return self._account.begin(lambda: record["properties"].update(done), record, 201, at=_AT)

    def delete(self, call, kind):
        if call.id not in self._account.records:
            return Reply(status=204)
        users = [*self._account.all("networkinterfaces"), *self._account.all("virtualmachines")]
        if any(call.id in str(each["properties"]).lower() for each in users):
            raise ArmError(_IN_USE[kind], "It is in use, and cannot be deleted.")
        if kind == "virtualnetworks" and self._account.conditions.subnet_refusals:
            self._account.conditions.subnet_refusals -= 1
            raise ArmError(_IN_USE[kind], "It is in use, and cannot be deleted.")
        self._account.get(call.id)["properties"]["provisioningState"] = "Deleting"
        return self._account.begin(lambda: self._account.remove(call.id), at=_AT)

    def _require_settled(self, resource_id):
        known = self._account.records.get(resource_id)
        if known and known["properties"]["provisioningState"] in ("Updating", "Deleting"):
            raise ArmError("AnotherOperationInProgress", "Another operation is in progress.", 409)

    def check_inline(self, call, profile):
        if profile.get("networkApiVersion") != "2022-11-01":
            raise ArmError("InvalidParameter", "networkApiVersion is required.")
        interface, address = _inline(profile)
        links = {"virtualNetworks/subnets": address["subnet"]}
        if group := interface["properties"].get("networkSecurityGroup"):
            links["networkSecurityGroups"] = group
        for kind, link in links.items():
            action = f"Microsoft.Network/{kind}/join/action"
            record = self._access.require_link(call, action, link["id"])
            if record["location"] != call.body["location"]:
                raise ArmError("InvalidResourceReference", "It is in another region.")
            if record["properties"]["provisioningState"] != "Succeeded":
                raise ArmError("ReferencedResourceNotProvisioned", "It is being updated.", 429)
        public = address.get("publicIPAddressConfiguration")
        if public and public.get("sku", {}).get("name") != "Standard":
            raise ArmError("IPv4BasicSkuPublicIpCountLimitReached", "Cannot create more than 0.")
        for kind in ("networkInterfaces", *["publicIPAddresses"] * bool(public)):
            for verb in ("write", "join/action"):
                self._access.require(call.caller, f"Microsoft.Network/{kind}/{verb}", call.id)

    def attach(self, vm):
        """Makes what the VM declares. Gives the address on which it is reached."""
        account, profile = self._account, vm["properties"]["networkProfile"]
        interface, address = _inline(profile)
        base = vm["id"].lower().partition("/providers/")[0] + "/providers/Microsoft.Network"

        def make(kind, declared, properties):
            body = {"location": vm["location"], "tags": declared.get("tags", {})}
            name = f"{declared['name']}-{uuid.uuid4().hex[:8]}"
            option = {"deleteOption": declared["properties"].get("deleteOption", "Detach")}
            return account.put(f"{base}/{kind}/{name}", {**body, "properties": properties | option})

        reached_at = loopback_address()
        settings = {"subnet": address["subnet"], "privateIPAddress": reached_at}
        if public := address.get("publicIPAddressConfiguration"):
            if len(account.all("publicipaddresses")) >= account.conditions.most_addresses:
                raise ArmError("PublicIPCountLimitReached", "Cannot create more addresses.")
            made = make("publicIPAddresses", public, {"ipAddress": reached_at})
            settings["publicIPAddress"] = {"id": made["id"]}
            settings["privateIPAddress"] = loopback_address()
        properties = {
            "ipConfigurations": [{"name": "primary", "properties": settings}],
            "networkSecurityGroup": interface["properties"].get("networkSecurityGroup"),
        }
        made = make("networkInterfaces", interface, properties)
        option = {"deleteOption": made["properties"].pop("deleteOption")}
        link = {"id": made["id"], "properties": option}
        vm["properties"]["networkProfile"] = {"networkInterfaces": [link]}
        return reached_at

    def detach(self, vm):
        for link in _links(vm):
            if link["properties"]["deleteOption"] != "Delete":
                continue
            [settings] = self._account.get(link["id"])["properties"]["ipConfigurations"]
            self._account.remove(link["id"])
            public = settings["properties"].get("publicIPAddress")
            if public and self._account.get(public["id"])["properties"]["deleteOption"] == "Delete":
                self._account.remove(public["id"])

    def lets_ssh_in(self, vm):
        """A Standard address is closed until a security group opens it."""
        wanted = {"direction": "Inbound", "access": "Allow", "destinationPortRange": "22"}
        return any(wanted.items() <= rule.items() for rule in self.rules_of(vm))

    def lets_in(self, vm, source, port, protocol):
        """From its own network, by the first rule that matches. The last is AllowVnetInBound."""
        for rule in sorted(self.rules_of(vm), key=lambda each: each["priority"]):
            sources = rule.get("sourceAddressPrefixes") or [rule["sourceAddressPrefix"]]
            if (
                rule["protocol"] in ("*", protocol)
                and rule["destinationPortRange"] in ("*", str(port))
                and any(_holds(each, source) for each in sources)
            ):
                return rule["access"] == "Allow"
        return True

    def rules_of(self, vm):
        group = self._account.get(_links(vm)[0]["id"])["properties"]["networkSecurityGroup"]
        rules = self._account.get(group["id"])["properties"]["securityRules"] if group else ()
        return [each["properties"] for each in rules]


def _holds(prefix, address):
    is_tag = prefix in ("*", "VirtualNetwork")
    return is_tag or ipaddress.ip_address(address) in ipaddress.ip_network(prefix)


def _links(vm):
    return vm["properties"]["networkProfile"].get("networkInterfaces", ())


def _inline(profile):
    [interface] = profile["networkInterfaceConfigurations"]
    [address] = interface["properties"]["ipConfigurations"]
    return interface, address["properties"]
