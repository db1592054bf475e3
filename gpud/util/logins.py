"""The variables that choose a cloud login. They travel from the client to the daemon's memory."""

from collections.abc import Mapping, Sequence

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
    *("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME", "AWS_ENDPOINT_URL_S3"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CONFIG"),
    *("CLOUDSDK_CORE_PROJECT", "CLOUDSDK_ACTIVE_CONFIG_NAME"),
}

# These name a file or a folder that holds a login.
_LOGIN_PATHS = (
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CREDENTIAL_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    *("AWS_LOGIN_CACHE_DIRECTORY", "AZURE_CONFIG_DIR", "AZURE_CLIENT_CERTIFICATE_PATH"),
    *("AZURE_FEDERATED_TOKEN_FILE", "AZURE_AUTH_LOCATION", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("GOOGLE_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"),
    *("GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON", "CLOUDSDK_CONFIG"),
    *("CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE", "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"),
)
OTHER_LOGIN_PATHS = (
    "GPUD_LOGIN_PATHS"  # tells the daemon's syncs those of other shells, a line each
)


def login_variables(environment: Mapping[str, str], cloud: str | None = None) -> dict[str, str]:
    """The variables of one cloud, or of them all."""
    prefixes = _PREFIXES.get(cloud, ()) if cloud else sum(_PREFIXES.values(), ())
    return {key: value for key, value in environment.items() if key.startswith(prefixes)}


def login_paths(environment: Mapping[str, str]) -> list[str]:
    named = [environment.get(name, "") for name in _LOGIN_PATHS]
    return list(filter(None, [*named, *environment.get(OTHER_LOGIN_PATHS, "").split("\n")]))


def without_secrets(login: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in login.items() if key in _POINTERS}


def redacted(login: Mapping[str, str]) -> dict[str, str]:
    """Blanks each value that may be a secret. The result is safe to store, for `renewed`."""
    return dict.fromkeys(login_variables(login), "") | without_secrets(login)


def renewed(stored: Mapping[str, str], shells: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Fills in a redacted login, for each cloud from the first shell that has the same one."""
    login: dict[str, str] = {}
    for cloud in _PREFIXES:
        wanted = login_variables(stored, cloud)
        pointers = without_secrets(wanted)
        logins = [login_variables(each, cloud) for each in shells]
        same = [each for each in logins if redacted(each) == wanted]
        similar = [each for each in logins if wanted and each and without_secrets(each) == pointers]
        login |= [*same, *similar, pointers][0]
    return login
