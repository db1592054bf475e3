"""Bearer tokens, from the same logins that launch machines."""

import os
from collections.abc import Callable

from msgspec.structs import replace

from gpud.clouds.azure.settings import AzureSettings
from gpud.clouds.errors import LoginFailed
from gpud.clouds.gcp.settings import GcpSettings
from gpud.util.logins import login_variables

Token = Callable[[], str]


def azure_tokens(settings: AzureSettings) -> Token | None:
    """Returns None if there is no login, and then only public buckets can be read."""
    from gpud.clouds.azure.login import Login

    options = {
        "proxies": {"https": settings.proxy} if settings.proxy else None,
        "connection_verify": settings.ca_bundle or True,
    }
    for_storage = replace(settings, management_url="https://storage.azure.com")
    login = Login(for_storage, login_variables(os.environ, "azure"), lambda: options)
    try:
        login.subscription()
    except LoginFailed:
        return None
    return login.token


def google_tokens(settings: GcpSettings) -> tuple[Token, Callable[[], str]]:
    """Returns functions that give a token and the login's project, or raises LoginFailed."""
    from gpud.clouds.gcp.login import Login
    from gpud.clouds.gcp.transport import Transport

    login = Login(settings, login_variables(os.environ, "gcp"), Transport(settings))
    login.token()
    return lambda: login.token().text, login.project
