"""The GRID driver, which Azure's extension installs once the VM runs."""

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.records import INSTALL_TAG, dig, id_in, region_of, size_of
from gpud.clouds.errors import Invalid, NotFound, Throttled

_EXTENSION = "NvidiaGpuDriverLinux"
# The extension takes only the versions in its manifest, of which this, vGPU 20.0, is the newest.
# Its default, 18.6, drives neither an A10 nor an RTX PRO 6000.
_VERSION = "595.58.03"


class DriverRefused(Invalid):
    """Azure will not add the extension."""


def install(connection: Connection, vm: Record) -> None:
    """Begins installing the driver, if the VM's tags ask for it and that has not begun."""
    from azure.mgmt.compute import models

    installed = {id_in(each).rpartition("/")[2] for each in vm.get("resources") or ()}
    if dig(vm, "tags", INSTALL_TAG) != "grid" or _EXTENSION.lower() in installed:
        return
    if dig(vm, "properties", "provisioningState") == "Creating":
        raise Throttled(f"Azure is still creating {vm['name']}.")
    settings: Record = {"driverVersion": _VERSION}
    if size_of(vm).lower().startswith("standard_nc"):  # These get the CUDA driver otherwise.
        settings["installGridNC"] = True
    extension = models.VirtualMachineExtension(
        location=region_of(vm),
        properties=models.VirtualMachineExtensionProperties(
            publisher="Microsoft.HpcCompute",
            type=_EXTENSION,
            type_handler_version="1.6",
            auto_upgrade_minor_version=True,
            settings=settings,
        ),
    )
    try:
        extension_id = f"{id_in(vm)}/extensions/{_EXTENSION}"
        compute.begin(connection, "create_or_update", extension_id, extension)
    except (Invalid, NotFound) as refusal:
        raise DriverRefused(
            f"The GRID driver cannot be installed, so choose another GPU. {refusal}"
        ) from None
