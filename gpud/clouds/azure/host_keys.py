"""A VM's host keys: from its serial log, or else from Azure's agent in it."""

import time
from contextlib import suppress

from gpud.clouds.azure.agent import Agent
from gpud.clouds.azure.instances import Instances
from gpud.clouds.azure.records import is_adopted
from gpud.clouds.boot import host_keys_from_console
from gpud.clouds.errors import Invalid, NotFound, OutcomeUnknown, Throttled
from gpud.clouds.interface import Instance

# A new VM should print its keys within this time, so the agent is asked only afterwards. That still
# leaves the slowest agent time to answer before gpud gives up on the boot.
_LOG_COMES_WITHIN_S = 150
_SET_UP_WITHIN_S = 20 * 60


def read(instances: Instances, agent: Agent, instance: Instance) -> list[str]:
    is_theirs = is_adopted(instance.id, instance.tags)
    age_s = time.time() - instances.created_at(instance.id) if instance.state == "running" else None
    if age_s is None or (age_s < _LOG_COMES_WITHIN_S and not is_theirs):
        return host_keys_from_console(instances.logs.read(instance.id))
    with suppress(Invalid, Throttled):  # Its log may be in storage that is closed to the login.
        if keys := host_keys_from_console(instances.logs.read(instance.id)):
            return keys
    with suppress(Invalid, NotFound, OutcomeUnknown, Throttled):
        return agent.host_keys(instance.id, is_new=age_s < _SET_UP_WITHIN_S)
    return []
