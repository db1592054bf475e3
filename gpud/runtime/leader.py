"""Of the computers that share an owner, one leads and changes machines. The others only watch."""

from collections.abc import Callable, Iterable
from typing import Any, cast

from gpud.clouds.errors import CloudError
from gpud.clouds.interface import Cloud, Instance, Parts, Resource
from gpud.errors import GpudError
from gpud.recovery.model import unpack
from gpud.runtime.events import Topic
from gpud.store.identity import Claim, Identity
from gpud.util.wording import ONLY_WATCHING

# This stands for a computer whose gpud was too old to write a claim into the tags.
UNKNOWN_LEADER = Claim(1, 0, "")

# A computer that only watches may use these members of a cloud and its parts. Any other raises.
_READ_ONLY = {
    *("name", "traits", "account", "regions", "instances", "resources", "host_keys"),
    *("stop_record", "prices_version", "offers", "reprice", "find_image", "owners", "run_checks"),
    *("unmanaged_vms", "read_quotas", "needs", "follow_quota_request"),
    "request_quota",  # It changes the account, but no machine.
}


class Leadership:
    def __init__(self, identity: Identity, clock: Callable[[], float]) -> None:
        self.changed: Topic[[]] = Topic()  # This computer has begun or ceased to only watch.
        self._identity = identity
        self._facts = identity.facts
        self._clock = clock

    @property
    def only_watches(self) -> bool:
        return self._facts.claim is not None and self._facts.claim.computer != self._facts.computer

    @property
    def has_begun(self) -> bool:
        return self._facts.claim is not None

    def claim(self) -> Claim:
        """Returns the claim in force. A computer that knows of none makes the first."""
        return self._facts.claim or self._make_claim(1)

    def take_over(self) -> None:
        self._make_claim(self.claim().term + 1)

    def forget_claim(self) -> None:
        """Forgets the claim, because the owner has changed."""
        self._set_claim(None)

    def observe(self, listed: Iterable[object]) -> None:
        for each in listed:
            if isinstance(each, Instance | Resource) and (record := unpack(each.memo)):
                self.consider(record.claim)

    def consider(self, claim: Claim) -> None:
        if self._facts.claim is None or claim > self._facts.claim:
            self._set_claim(claim)

    def require(self) -> None:
        if self.only_watches:
            raise GpudError(ONLY_WATCHING)

    def read_only_unless_leading(self, cloud: Cloud) -> Cloud:
        """Makes the cloud read-only once another computer leads, even for a step under way."""
        return cast(Cloud, _ReadOnly(cloud)) if self.only_watches else cloud

    def _make_claim(self, term: int) -> Claim:
        claim = Claim(term, -int(self._clock()), self._facts.computer)
        self._set_claim(claim)
        return claim

    def _set_claim(self, claim: Claim | None) -> None:
        was_watching, self._facts.claim = self.only_watches, claim
        self._identity.save()
        if was_watching != self.only_watches:
            self.changed.publish()


class _ReadOnly:
    """Wraps a cloud, or one of its optional parts."""

    def __init__(self, wrapped: object) -> None:
        self._wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        if name in _READ_ONLY:
            return getattr(self._wrapped, name)
        if name == "required" or name in Parts.__annotations__:
            part = getattr(self._wrapped, name)
            return part and _ReadOnly(part)
        raise CloudError(ONLY_WATCHING)
