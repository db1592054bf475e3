REGION = "eastus"
T4 = "Standard_NC4as_T4_v3"
CREATE = "virtualMachines/write"
SSH_RULE = {"direction": "Inbound", "access": "Allow", "destinationPortRange": "22"}


def pick(cloud, size=T4, market="spot", region=REGION):
    return next(
        o for o in cloud.pricing.offers(region) if (o.instance_type, o.market) == (size, market)
    )


def kinds(ids):
    return sorted(each.split("/")[-2] for each in ids)


def writes(azure):
    return [call.operation for call in azure.calls if call.method in ("PUT", "PATCH", "DELETE")]


def finding(cloud, topic):
    """The first of that topic that is not fine, or else the first."""
    found = [each for each in cloud.checks.run_checks(REGION, "ada") if each.topic == topic]
    return next((each for each in found if not each.is_fine), found[0])


def company_subnet(azure, hop=None, region=REGION, **properties):
    if hop:
        route = {"properties": {"addressPrefix": "0.0.0.0/0", "nextHopType": hop}}
        table = azure.add("Network/routeTables", "routes", region, {"routes": [route]})
        properties["routeTable"] = {"id": table}
    subnets = {"subnets": [{"name": "GPU", "properties": properties}]}
    return azure.add("Network/virtualNetworks", "lab", region, subnets) + "/subnets/GPU"


def company_images(azure, state="Generalized", security=None):
    """The ids of a managed image and of a gallery image's version."""
    disk = {"osDisk": {"osType": "Linux", "diskSizeGB": 500}}
    image = azure.add(
        "Compute/images", "base", REGION, {"storageProfile": disk, "hyperVGeneration": "V2"}
    )
    definition = {"osType": "Linux", "osState": state, "hyperVGeneration": "V2"}
    definition["features"] = [{"name": "SecurityType", "value": security}] if security else []
    azure.add("Compute/galleries", "shelf/images/base", REGION, definition)
    version = {
        "publishingProfile": {"targetRegions": [{"name": "East US"}]},
        "storageProfile": {"osDiskImage": {"sizeInGB": 500}},
    }
    return image, azure.add(
        "Compute/galleries", "shelf/images/base/versions/1.0.0", REGION, version
    )


def scale_set(azure, name, size, mode="Uniform"):
    """Of two Spot VMs. Gives its id."""
    properties = {"orchestrationMode": mode, "virtualMachineProfile": {"priority": "Spot"}}
    made = azure.add("Compute/virtualMachineScaleSets", name, REGION, properties)
    azure.account.get(made)["sku"] = {"name": size, "capacity": 2}
    return made


class Clock:
    """Stands in for the `time` module of what waits, so that no real time passes."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
