"""What the daemon has learnt about a machine since it started. None of it is stored."""

from enum import Enum, auto

from msgspec import Struct

from gpud.remote.link import LinkError
from gpud.remote.messages import Report


class Step(Enum):
    REFRESH = auto()  # ask the cloud about the instance
    REFRESH_DISK = auto()  # if it has no instance
    FIND_PRICE = auto()  # of an instance that was resized, or recovered
    AUTHORIZE_KEY = auto()  # have the cloud let a new login key in
    KEEP_KEY = auto()
    READ_POLICY = auto()  # from the disk of a recovered machine
    LAUNCH = auto()
    RESEND = auto()  # repeat a launch whose outcome is unknown
    DROP_ATTEMPT = auto()  # conclude that it never happened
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
    CHECK_DISK = auto()  # let go of a disk whose replacement has shown its contents
    GROW_DISK = auto()  # so that its scratch files fit
    ASK_IDLE_STOP = auto()
    AIM_STOP = auto()  # tie it to the boot that it is meant to end
    STOP = auto()
    POWER_OFF = auto()  # from inside, as a failed login holds up its removal
    DROP_STOP = auto()
    RETIRE = auto()  # delete the instance and keep its disk
    CLEAN_UP = auto()
    RECHECK_LOST_LAUNCH = auto()  # for a launch that was given up, in case it has shown up since
    FORGET = auto()


class RetryState(Struct, frozen=True):
    message: str
    count: int
    since: float
    passing: bool  # a rate limit or a lost reply, which needs nobody unless it lasts
    is_login: bool = False  # announced once for its account, and not for each machine


class Observed(Struct, kw_only=True):
    awake_since: float  # when the daemon started, or the computer last woke
    invalidated_at: float  # when something last happened that a listing should reflect
    listed_at: float = 0  # when the latest listing was asked for
    online_since: float = 0  # when listings began to work, after a sleep or a failure
    poll_s: float = 1
    listing_lag_s: float = 0
    disk_listed_at: float = 0
    disk_missing_since: float | None = None
    only_watches: bool = False  # another computer looks after it
    is_budget_spent: bool = False
    needs_key: bool = False  # it refuses this computer's, which it was never given
    is_guest: bool = False  # the cloud has let that key in, perhaps only for a minute

    report: Report | None = None  # the latest, even if the link has since broken
    reported_at: float = 0
    busy_at: float | None = None  # when the last report came, if it said busy
    in_use_since: float | None = None  # every report since has said so
    link_error: LinkError | None = None
    progress: str | None = None  # what the guard is doing to get ready for a stop
    link_changed_at: float = 0  # when reports began or ceased, or the kind of trouble changed

    setup_offset: int = 0  # how much of the set-up's log has been shown
    setup_phase: str | None = None
    set_up_at: float = 0
    unreadable_setups: int = 0

    transferring: Step | None = None
    has_pushed: bool = False
    worked_at: float = 0  # when it was last busy with anything but a pull, or was first reached
    pulled_at: float = 0

    not_before: dict[Step, float] = {}
    retries: dict[Step, RetryState] = {}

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
