"""The idle waits of a policy, as the VM reads them."""

from __future__ import annotations

from typing import Any, NamedTuple

from gpud.vm.common.host import Host, Launch, read_json


class Waits(NamedTuple):
    """How long a quiet machine stays up, by what there is to lose. None never stops it."""

    finished_s: float | None
    attended_s: float | None
    holding_s: float | None
    unknown_s: float | None
    revision: int = 1

    @property
    def in_use(self) -> list[float]:
        """The waits that are not turned off."""
        return [wait for wait in self[:4] if wait is not None]


def parse_waits(policy: Any) -> Waits | None:
    """Gives None unless the policy has every wait, and none of them is zero."""
    try:
        waits = Waits(*(policy[field] for field in Waits._fields))
        valid = type(waits.revision) is int and all(0 < wait < 1e12 for wait in waits.in_use)
    except (KeyError, TypeError):
        return None
    return waits if valid else None


def policy_path(host: Host, launch: Launch) -> str:
    return host.lasting(f"policy-{launch.instance}.json")


def waits_in_force(host: Host, launch: Launch) -> Waits:
    saved = parse_waits(read_json(policy_path(host, launch)))
    return saved or parse_waits(launch.policy) or Waits(None, None, None, None, revision=0)
