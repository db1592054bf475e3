"""The variables that choose a cloud login. They travel from the client to the daemon's memory."""

from collections.abc import Mapping

_PREFIXES: dict[str, tuple[str, ...]] = {
    "aws": ("AWS_",),
    "azure": ("AZURE_",),
    "gcp": ("GOOGLE_", "CLOUDSDK_", "GCLOUD_"),
}

# These say where a login is without being one, so a machine may remember them.
_POINTERS = {
    *("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_ENDPOINT_URL"),
    *("AWS_DEFAULT_PROFILE", "AWS_LOGIN_CACHE_DIRECTORY"),
    *("AZURE_CONFIG_DIR", "AZURE_SUBSCRIPTION_ID", "AZURE_TENANT_ID", "AZURE_AUTHORITY_HOST"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CONFIG"),
    *("CLOUDSDK_CORE_PROJECT", "CLOUDSDK_ACTIVE_CONFIG_NAME"),
}


def login_variables(environment: Mapping[str, str], cloud: str | None = None) -> dict[str, str]:
    """The variables of one cloud, or of them all."""
    prefixes = _PREFIXES.get(cloud, ()) if cloud else sum(_PREFIXES.values(), ())
    return {key: value for key, value in environment.items() if key.startswith(prefixes)}


def without_secrets(login: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in login.items() if key in _POINTERS}
