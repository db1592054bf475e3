"""Defines the policy that says when a machine stops, as it is stored and sent to the guard."""

from typing import Literal

from msgspec import Struct, structs

from gpud.util.durations import format_duration
from gpud.util.wording import dollars

Signal = Literal["gpu", "cpu", "disk", "network", "typing", "jupyter", "requests", "progress"]


class Policy(Struct, frozen=True, kw_only=True):
    """The first four fields are idle waits, by what a stop would lose. None means never stop."""

    finished_s: float | None
    attended_s: float | None
    holding_s: float | None
    unknown_s: float | None
    revision: int = 1

    # Use above these levels counts as activity, unless the signal is in `ignore`.
    gpu_percent: float = 0
    cpu_percent: float = 5  # This is a share of one core.
    disk_kib_s: float = 32
    network_kib_s: float = 10
    ignore: tuple[Signal, ...] = ()

    longest_run_s: float | None = None  # This counts from each boot, working or not.
    start_at: tuple[str, ...] = ()  # Each is a time of the week, such as "mon-fri 08:30".
    stop_at: tuple[str, ...] = ()
    scheduled_stop: Literal["wait", "force"] = "wait"
    budget: float | None = None  # This is in dollars a month, for this machine alone.

    # The guard runs these shell commands on the VM, as the login user.
    on_warning: str | None = None
    before_stop: str | None = None
    hook_timeout_s: float = 60
    preempt_signal: Literal["TERM", "INT", "HUP", "USR1", "USR2", "off"] = "TERM"
    scratch: Literal["save", "disposable"] = "save"

    # The daemon carries out the rest, and the guard does not.
    push: tuple[str, ...] = ()  # Each is "SOURCE -> DESTINATION".
    pull: tuple[str, ...] = ()
    save_at_stop: bool = False
    save_every_s: float | None = None
    keep_saves: int = 3
    park_after_s: float | None = None

    @property
    def is_off(self) -> bool:
        waits = (self.finished_s, self.attended_s, self.holding_s, self.unknown_s)
        return all(wait is None for wait in waits)

    def with_idle(self, wait_s: float | None, defaults: "Policy") -> "Policy":
        """Returns the next revision after `--idle`, which never shortens the two long waits."""

        def at_least(default_s: float | None) -> float | None:
            return None if wait_s is None or default_s is None else max(wait_s, default_s)

        return structs.replace(
            self,
            finished_s=wait_s,
            attended_s=wait_s,
            holding_s=at_least(defaults.holding_s),
            unknown_s=at_least(defaults.unknown_s),
            revision=self.revision + 1,
        )

    def describe(self) -> str:
        clauses = []
        if not self.is_off:
            clauses.append(
                f"{_after(self.finished_s)} after work ends, "
                f"{_after(self.attended_s)} if logged in or unused, "
                f"{_after(self.holding_s)} if a program holds state"
            )
        if self.longest_run_s:
            clauses.append(f"{format_duration(self.longest_run_s)} after each start")
        if self.stop_at:
            waits = " once work ends" if self.scheduled_stop == "wait" else ""
            clauses.append(f"at {' and '.join(self.stop_at)}{waits}")
        if self.budget is not None:
            clauses.append(f"once it has cost {dollars(self.budget)} in a month")
        stops = f"stops {'; '.join(clauses)}" if clauses else "never stops by itself"
        return stops + (f"; starts at {' and '.join(self.start_at)}" if self.start_at else "")

    def in_words(self) -> dict[str, str]:
        """Returns each setting as a person would type it."""
        words = {}
        for field, value in structs.asdict(self).items():
            is_duration = field.endswith("_s") and not field.endswith("_kib_s")
            if value is None or value == ():
                text = "off"
            elif isinstance(value, bool):
                text = "on" if value else "off"
            elif isinstance(value, str | tuple):
                text = value if isinstance(value, str) else "; ".join(value)
            else:
                text = format_duration(value) if is_duration else f"{value:g}"
            words[field.removesuffix("_s") if is_duration else field] = text
        del words["revision"]
        return words


def _after(wait_s: float | None) -> str:
    return "never" if wait_s is None else format_duration(wait_s)
