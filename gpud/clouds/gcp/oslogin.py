"""OS Login, under which a VM takes its users and their keys from Google's directory."""

from contextlib import suppress
from urllib.parse import quote

from msgspec import field

from gpud.clouds.errors import Invalid
from gpud.clouds.gcp import permissions, wire
from gpud.clouds.gcp.api import Api

SWITCH = "enable-oslogin"


class _Enforcement(wire.Reply):
    enforced: bool = False


class _Policy(wire.Reply):
    boolean_policy: _Enforcement = field(default_factory=_Enforcement)


class _Account(wire.Reply):
    username: str
    primary: bool = False
    operating_system_type: str = "LINUX"


class _Profile(wire.Reply):
    posix_accounts: tuple[_Account, ...] = ()


class _Imported(wire.Reply):
    login_profile: _Profile


def is_in_use(api: Api) -> bool:
    if api.settings.os_login != "auto":
        return api.settings.os_login == "on"
    if api.metadata().is_on(SWITCH):
        return True
    url = permissions.project_url(api, "getEffectiveOrgPolicy")
    with suppress(Invalid):  # a policy that cannot be read will refuse the launch, and be named
        policy = api.call(
            "POST", url, _Policy, {"constraint": "constraints/compute.requireOsLogin"}
        )
        return policy.boolean_policy.enforced
    return False


def register(api: Api, public_key: str) -> str:
    """Adds the key to the login's profile, and gives the user name that it opens."""
    email = _email_with_sudo(api)
    url = f"{_profile_url(api, email)}:importSshPublicKey"
    imported = api.call("POST", url, _Imported, {"key": public_key}, projectId=api.project)
    accounts = imported.login_profile.posix_accounts
    linux = [each for each in accounts if each.operating_system_type != "WINDOWS"]
    if not linux:
        raise Invalid(f"OS Login has no Linux account for {email}. An administrator can add one.")
    return max(linux, key=lambda account: account.primary).username


def username(api: Api) -> str:
    """Returns the login's user name, which Google chooses now if it has never used OS Login."""
    url = f"{_profile_url(api, _email_with_sudo(api))}/projects/{api.project}"
    return api.call("POST", url, _Account, {}).username


def _profile_url(api: Api, email: str) -> str:
    return f"{api.settings.oslogin_url.rstrip('/')}/v1/users/{quote(email)}"


def _email_with_sudo(api: Api) -> str:
    email = api.login.email()
    if not email:
        raise Invalid("OS Login needs a login that tells its address, which this token does not.")
    lacks_sudo = False
    with suppress(Invalid):  # Resource Manager's API is off
        lacks_sudo = bool(permissions.missing(api, permissions.OS_LOGIN))
    if lacks_sudo:
        raise Invalid(
            f"Under OS Login, {email} could not use sudo, which gpud's guard needs. Have an "
            "administrator grant roles/compute.osAdminLogin on the project."
        )
    return email
