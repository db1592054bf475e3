"""The settings that every cloud's table takes."""

from typing import ClassVar, Literal

from msgspec import Struct

from gpud.vm.common.host import METADATA_URL


class RegionSettings(Struct, frozen=True, kw_only=True):
    # These settings name a file. A relative path starts at the folder of config.toml.
    PATHS: ClassVar[tuple[str, ...]] = ()

    # These take region names, or the groups "us", "eu" and "asia". Empty `regions` allows all.
    regions: tuple[str, ...] = ()
    deny_regions: tuple[str, ...] = ()

    # The daemon's SSH connections to the machines go through these.
    jump: tuple[str, ...] = ()
    proxy_command: str = ""


class CloudSettings(RegionSettings, frozen=True, kw_only=True):
    PATHS = ("ca_bundle",)

    login: Literal["local", "instance"] = "local"  # only "instance" asks a metadata service
    public_ip: bool = True  # without one, a machine's address is its private one
    allow_from: tuple[str, ...] = ("0.0.0.0/0",)  # the IPv4 ranges that may reach SSH
    proxy: str = ""  # for the cloud's API; empty follows HTTPS_PROXY
    ca_bundle: str = ""  # a file of certificates to trust; absolute once loaded
    vm_metadata_url: str = METADATA_URL  # Only the VM calls this URL, never this computer.
