"""The variables that choose a cloud login. They travel from the client to the daemon's memory."""

from collections.abc import Mapping, Sequence

from gpud.providers import providers

# The daemon sets this for a sync that it runs. Each line names a client's credential file.
OTHER_LOGIN_PATHS = "GPUD_LOGIN_PATHS"


def login_variables(environment: Mapping[str, str], cloud: str | None = None) -> dict[str, str]:
    """Picks the login variables of one cloud, or of every cloud, from an environment."""
    chosen = (each for each in providers().values() if not cloud or each.name == cloud)
    prefixes = tuple(prefix for each in chosen for prefix in each.login_prefixes)
    return {key: value for key, value in environment.items() if key.startswith(prefixes)}


def login_paths(environment: Mapping[str, str]) -> list[str]:
    named = [
        environment.get(name, "") for each in providers().values() for name in each.login_paths
    ]
    return list(filter(None, [*named, *environment.get(OTHER_LOGIN_PATHS, "").split("\n")]))


def without_secrets(login: Mapping[str, str]) -> dict[str, str]:
    pointers = {name for each in providers().values() for name in each.login_pointers}
    return {key: value for key, value in login.items() if key in pointers}


def redacted(login: Mapping[str, str]) -> dict[str, str]:
    """Blanks each value that may be a secret. The result is safe to store, for `renewed`."""
    return dict.fromkeys(login_variables(login), "") | without_secrets(login)


def renewed(stored: Mapping[str, str], shells: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Fills in a redacted login, for each cloud from the first shell that has the same one."""
    login: dict[str, str] = {}
    for cloud in providers():
        wanted = login_variables(stored, cloud)
        pointers = without_secrets(wanted)
        logins = [login_variables(each, cloud) for each in shells]
        same = [each for each in logins if redacted(each) == wanted]
        similar = [each for each in logins if wanted and each and without_secrets(each) == pointers]
        login |= [*same, *similar, pointers][0]
    return login
