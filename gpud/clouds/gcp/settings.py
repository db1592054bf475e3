"""The [clouds.gcp] table of the settings."""

from typing import Literal

from gpud.clouds.settings import CloudSettings


class GcpSettings(CloudSettings, frozen=True, kw_only=True):
    project: str = ""
    network: str = "default"
    subnets: dict[str, str] = {}  # noqa: RUF012 (by region; a Struct copies an empty default)
    firewall: str = ""
    service_account: str = ""
    os_login: Literal["auto", "on", "off"] = "auto"
    contact_email: str = ""
    # Family names hold a driver version and are retired with it. The first that exists is used.
    image_families: tuple[str, ...] = (
        "ubuntu-os-accelerator-images/ubuntu-accelerator-2404-amd64-with-nvidia-580",
        "deeplearning-platform-release/common-cu129-ubuntu-2404-nvidia-580",
    )

    compute_url: str = "https://compute.googleapis.com"
    billing_url: str = "https://cloudbilling.googleapis.com"
    quotas_url: str = "https://cloudquotas.googleapis.com"
    oslogin_url: str = "https://oslogin.googleapis.com"
    resource_manager_url: str = "https://cloudresourcemanager.googleapis.com"
    oauth_url: str = "https://oauth2.googleapis.com"
    metadata_url: str = "http://metadata.google.internal"
