"""The API versions of each resource type, as releases of Microsoft's own packages send them."""

from tests.emulators.azure.wire import ArmError

_VMS = ("2024-07-01", "2024-11-01", "2025-04-01", "2026-04-01")
_DISKS = ("2023-10-02", "2024-03-02", "2025-01-02", "2026-03-02")
# The longest prefix of a call's action decides. The newest version comes last.
VERSIONS = {
    "microsoft.authorization": ("2022-04-01",),
    "microsoft.compute": _VMS,
    "microsoft.compute/disks": _DISKS,
    "microsoft.compute/galleries": ("2023-07-03", "2024-03-03", "2026-03-03"),
    "microsoft.compute/locations/diskoperations": _DISKS,
    "microsoft.compute/skus": ("2021-07-01",),
    "microsoft.compute/snapshots": _DISKS,
    "microsoft.devtestlab": ("2018-09-15",),
    "microsoft.insights": ("2015-04-01",),
    "microsoft.managedidentity": ("2018-11-30", "2024-11-30"),
    "microsoft.network": ("2024-05-01", "2026-05-01"),
    "microsoft.quota": ("2025-09-01",),
    "microsoft.resourcegraph": ("2021-03-01",),
    "microsoft.resources": ("2022-12-01",),
    "microsoft.resources/subscriptions/providers": ("2025-04-01",),
    "microsoft.resources/subscriptions/resourcegroups": ("2025-04-01",),
}


def versions_for(action):
    if action.endswith("/register/action"):  # Resource Manager answers this for every provider.
        action = "microsoft.resources/subscriptions/providers/read"
    return VERSIONS[max((each for each in VERSIONS if action.startswith(f"{each}/")), key=len)]


def check_version(call):
    if not (version := call.query.get("api-version")):
        raise ArmError("MissingApiVersionParameter", "The api-version parameter is required.")
    if version not in (known := versions_for(call.action)):
        kind = call.operation.rpartition("/")[0]
        text = f"The type '{kind}' has no API version '{version}', but only {', '.join(known)}."
        raise ArmError("NoRegisteredProviderFound", text)
