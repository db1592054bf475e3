"""Whether an Azure VM's identity may deallocate it."""

from __future__ import annotations

from fnmatch import fnmatchcase

from gpud.vm.common.azure import call_azure
from gpud.vm.common.host import Host, Launch

DEALLOCATE = "microsoft.compute/virtualmachines/deallocate/action"
CANNOT_LIST = (
    "its Azure identity may not list its own rights (403); a new role can take 10 minutes, "
    "and `gpud doctor` checks an old one"
)


def confirm_permission(host: Host, launch: Launch) -> None:
    """Raises OSError unless the VM's identity may deallocate it."""

    def covers(actions: list[str] | None) -> bool:
        return any(fnmatchcase(DEALLOCATE, action.lower()) for action in actions or ())

    path = "/providers/Microsoft.Authorization/permissions?api-version=2022-04-01"
    try:
        grants = call_azure(host, launch, "GET", path).get("value", ())
    except OSError as error:
        if getattr(error.__context__, "code", None) != 403:
            raise
        raise OSError(CANNOT_LIST) from None
    if not any(
        covers(each.get("actions")) and not covers(each.get("notActions")) for each in grants
    ):
        raise OSError("its Azure identity is not yet allowed to deallocate it")
