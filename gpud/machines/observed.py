"""Holds what the daemon has observed of a machine since it started. None of it is stored."""

from enum import Enum, auto

from msgspec import Struct

from gpud.remote.link import LinkError
from gpud.remote.messages import Report


class Step(Enum):
    REFRESH = auto()  # Asks the cloud about the instance.
    REFRESH_DISK = auto()  # Checks that a disk with no instance still exists.
    FIND_PRICE = auto()  # Prices an instance that was resized or recovered.
    AUTHORIZE_KEY = auto()  # Has the cloud accept a new login key.
    KEEP_KEY = auto()
    READ_POLICY = auto()  # Reads a recovered machine's policy from its disk.
    LAUNCH = auto()
    RESEND = auto()  # Repeats a launch whose outcome is unknown.
    DROP_ATTEMPT = auto()  # Concludes that a launch never took place.
    SAVE_DISK = auto()
    START = auto()
    PIN_HOST_KEYS = auto()
    SET_UP = auto()
    PUSH = auto()
    PULL = auto()
    PARK = auto()
    READY = auto()
    EXPIRE = auto()
    FAIL_BOOT = auto()
    CHECK_DISK = auto()  # Discards an old disk once the new one shows its marker.
    GROW_DISK = auto()  # Enlarges the disk so that the scratch files fit.
    ASK_DUE_STOP = auto()
    AIM_STOP = auto()  # Ties a stop to the boot that it is meant to end.
    STOP = auto()
    POWER_OFF = auto()  # Powers off from inside, while a failed login holds up a removal.
    DROP_STOP = auto()
    RETIRE = auto()  # Deletes the instance and keeps its disk.
    CLEAN_UP = auto()
    RECHECK_LOST_LAUNCH = auto()  # Looks again for a launch that was given up.
    FORGET = auto()


class RetryState(Struct, frozen=True):
    message: str
    count: int
    since: float
    passing: bool  # A rate limit or a lost reply needs nobody's help unless it lasts.
    is_login: bool = False  # A failed login is announced once for its whole account.


class Observed(Struct, kw_only=True):
    awake_since: float  # When the daemon started, or the computer last woke.
    invalidated_at: float  # When something last happened that a listing should reflect.
    listed_at: float = 0  # When the latest listing was requested.
    online_since: float = 0  # When listings began to work, after a sleep or a failure.
    poll_s: float = 1
    listing_lag_s: float = 0
    disk_listed_at: float = 0
    disk_missing_since: float | None = None
    only_watches: bool = False  # Another computer is the leader.
    is_budget_spent: bool = False
    needs_key: bool = False  # The VM refuses this computer's key, which it was never given.
    has_temporary_key: bool = False  # The cloud has accepted that key, perhaps for only a minute.

    report: Report | None = None  # The latest report is kept even if the link has since broken.
    reported_at: float = 0
    busy_at: float | None = None  # When the last report came, if it said busy.
    in_use_since: float | None = None  # Every report since then has said that the VM is in use.
    link_error: LinkError | None = None
    progress: str | None = None  # What the guard is doing to prepare for a stop.
    link_changed_at: float = 0  # When reports began or ceased, or the kind of link error changed.

    setup_offset: int = 0  # How much of the set-up's log has been shown.
    setup_phase: str | None = None
    set_up_at: float = 0
    unreadable_setups: int = 0

    transferring: Step | None = None
    transfer_problems: list[str] = []  # Why the latest push or pull was incomplete.
    has_pushed: bool = False
    worked_at: float = 0  # When the VM was first reached, or last busy with more than a pull.
    pulled_at: float = 0

    not_before: dict[Step, float] = {}
    retries: dict[Step, RetryState] = {}

    def failures(self, step: Step) -> int:
        """How often in a row the step has failed."""
        return self.retries[step].count if step in self.retries else 0

    @property
    def is_fresh(self) -> bool:
        return self.listed_at > self.invalidated_at

    @property
    def needs_login_to_delete(self) -> bool:
        retry = self.retries.get(Step.CLEAN_UP)
        return retry is not None and retry.is_login

    @property
    def may_have_results(self) -> bool:
        return self.worked_at > self.pulled_at

    @property
    def live_report(self) -> Report | None:
        return None if self.link_error else self.report
