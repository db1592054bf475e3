"""Where a job with a deadline should run now. Times are in seconds and money in dollars.

Slack is given a price, which rises as it runs out. Waiting, starting and moving can then all be
compared in dollars. Whatever that comparison says, an on-demand machine always stays in reach.
"""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

HOUR_S = 3600
# A refusal or preemption stops counting against a zone over this time, and choices look this far
# ahead.
HORIZON_S = 6 * HOUR_S
# With slack down to this share of the work left, waiting costs as much as on-demand's premium.
THIN_SLACK = 1 / 8
# Waiting is never free: a stopped disk bills about this share of a spot GPU's price.
DISK_SHARE = 0.01
# Refusals and preemptions come in bursts, so a zone that has just had one is expected to cost this
# many restarts.
RESTARTS_AFTER_SETBACK = 2
# A zone that refused this recently is tried last, so slow refusals cannot keep others from a turn.
RECENT_S = 600
# Moves end once they have cost this share of the work's on-demand price, so that there is a bound.
MOVE_SHARE = 0.1

_OVERRUN = "it has run longer than it was said to take"

Outcome = Literal["started", "refused", "preempted"]


class Option(Struct, frozen=True, gc=False):
    key: str
    region: str
    is_spot: bool
    price_per_hour: float
    # the cost of moving the disk there; 0 in its own region and before the first start
    move_cost: float
    start_s: float  # paid time without progress; for the current option too, a whole start


class Situation(Struct, frozen=True):
    now: float
    deadline: float
    work_left_s: float
    options: Sequence[Option]
    # The key of the option where the job is running or starting. It stays there only if that is
    # still among `options`.
    current: str | None
    tick_s: float = 60  # the longest time until `place` is asked again
    dearest_move_cost: float = 0  # needed because no option has one before the first start
    work_done_s: float = 0  # restarts and moves are limited by the size of the whole job


class Setback(Struct, frozen=True, gc=False):
    at: float  # the last refusal or preemption
    full_since: float | None = None  # the first of the refusals since the last start


class Memory(Struct, frozen=True):
    starts: int = 0
    moves_paid: float = 0
    setbacks: dict[str, Setback] = {}


class Decision(Struct, frozen=True):
    keys: tuple[str, ...]  # to try in order; none means wait, and the current one first means stay
    reason: str


def remember(memory: Memory, now: float, key: str, what: Outcome, move_cost: float = 0) -> Memory:
    """Returns the memory updated with an attempt's outcome.

    For "started", `move_cost` is what the option's move cost before it was made.
    """
    setbacks, last = dict(memory.setbacks), memory.setbacks.get(key)
    if what == "refused":
        full_since = now if not last or last.full_since is None else last.full_since
        setbacks[key] = Setback(now, full_since)
    elif what == "preempted":
        setbacks[key] = Setback(now)
    elif last:
        setbacks[key] = Setback(last.at)
    return Memory(memory.starts + (what == "started"), memory.moves_paid + move_cost, setbacks)


def place(situation: Situation, memory: Memory) -> Decision:
    limits = _Limits(situation, memory)
    current = next((o for o in situation.options if o.key == situation.current), None)
    allowed = [option for option in situation.options if limits.may_start(option)]
    if current and situation.work_left_s <= 0:
        return Decision((current.key,), f"staying, though {_OVERRUN}")
    # If the job stopped here, the limits would not let it start here again.
    if current and current not in allowed:
        return _stay(current, limits) if limits.may_stay(current) else _safety_net(limits)
    if not limits.on_demand or not any(option.is_spot for option in allowed):
        return _stay(current, limits) if current else _safety_net(limits)
    if situation.work_left_s <= 0:
        keys = limits.in_turn(sorted(allowed, key=lambda option: option.price_per_hour))
        return Decision(keys, f"not waiting, as {_OVERRUN}")
    costs = _Costs(limits, allowed)
    return _stay_or_move(limits, costs, current) if current else _start_or_wait(limits, costs)


def worst_cost(situation: Situation, max_spot_price: float) -> float:
    """The most that compute and moves can cost a job that has not started.

    It holds if the work and the starts take no longer than was said, and on-demand has room.
    """
    work_s, options = situation.work_left_s, situation.options
    rate = max([max_spot_price, *(o.price_per_hour for o in options if not o.is_spot)]) / HOUR_S
    start_s = max((option.start_s for option in options), default=0)
    spare_s = max(situation.deadline - situation.now - work_s, start_s)
    # The limits on starts and on moves can each be exceeded twice: by the start that reaches the
    # limit, and by the final on-demand start.
    starts_s = min(spare_s, work_s + 2 * start_s)
    moves = MOVE_SHARE * rate * work_s + 2 * situation.dearest_move_cost
    return rate * (work_s + starts_s) + (moves if situation.dearest_move_cost else 0)


class _Limits:
    """Says which options the deadline, `worst_cost` and the latest refusals still allow."""

    def __init__(self, situation: Situation, memory: Memory) -> None:
        self.situation, self.setbacks = situation, memory.setbacks
        self.spare_s = situation.deadline - situation.now - max(situation.work_left_s, 0)
        self.on_demand = sorted(
            (option for option in situation.options if not option.is_spot),
            key=lambda option: option.price_per_hour,
        )
        self._fallback_s = {option.region: option.start_s for option in reversed(self.on_demand)}
        self._slowest_s = max((option.start_s for option in situation.options), default=0)
        work_s = situation.work_done_s + situation.work_left_s
        price = self.on_demand[0].price_per_hour if self.on_demand else 0
        self._has_starts_left = memory.starts * self._slowest_s <= work_s
        self._has_moves_left = memory.moves_paid <= MOVE_SHARE * price * work_s / HOUR_S

    def slack_s(self, option: Option) -> float:
        """Returns the time to spare at an option.

        On spot, it sets aside the time to notice a preemption and start on demand.
        """
        fallback_s = self._fallback_s.get(option.region, self._slowest_s)
        return self.spare_s - (self.situation.tick_s + fallback_s if option.is_spot else 0)

    def may_start(self, option: Option) -> bool:
        return (
            self._has_starts_left
            and (self._has_moves_left or not option.move_cost)
            and option.start_s <= self.slack_s(option)
        )

    def may_stay(self, current: Option) -> bool:
        if not current.is_spot or self.slack_s(current) >= 0:
            return True
        return not any(
            option.start_s <= self.spare_s and self.full_for_s(option) is None
            for option in self.on_demand
        )

    def refused_ago_s(self, option: Option) -> float:
        setback = self.setbacks.get(option.key)
        if not setback or setback.full_since is None:
            return math.inf
        return abs(self.situation.now - setback.at)  # a clock set back must not bar an option

    def full_for_s(self, option: Option) -> float | None:
        """Returns how long the option has been full, or None if it has not just refused."""
        setback = self.setbacks.get(option.key)
        if not setback or setback.full_since is None or self.refused_ago_s(option) >= RECENT_S:
            return None
        return max(self.situation.now - setback.full_since, 0)

    def in_turn(self, options: Sequence[Option]) -> tuple[str, ...]:
        """Orders the keys with the recently refused last, and drops those refused this tick."""
        due = [o for o in options if self.refused_ago_s(o) >= self.situation.tick_s / 2]
        due.sort(key=lambda option: -min(self.refused_ago_s(option), RECENT_S))
        return tuple(option.key for option in due)


class _Costs:
    """What the rest of the job would cost at each allowed option, with slack counted in dollars."""

    def __init__(self, limits: _Limits, allowed: Sequence[Option]) -> None:
        self._setbacks, self._situation = limits.setbacks, limits.situation
        work_s = self._situation.work_left_s
        self._near_s = min(work_s, HORIZON_S)
        self._far_h = (work_s - self._near_s) / HOUR_S

        spot = sorted((o for o in allowed if o.is_spot), key=lambda option: option.price_per_hour)
        floor = spot[0].price_per_hour
        saving = max(limits.on_demand[0].price_per_hour - floor, 0)
        self.slack_s = max(limits.slack_s(option) for option in spot)
        # Twice the slack outlasts far more than twice as many outages, hence the square.
        thinness = THIN_SLACK * work_s / max(self.slack_s, 1)
        self.slack_per_hour = DISK_SHARE * floor + saving * thinness**2

        self._floors = {option.region: option.price_per_hour for option in reversed(spot)}
        self._home = next((o for o in spot if limits.full_for_s(o) is None), spot[0])
        self.ranked = sorted(((self._total(o), o) for o in allowed), key=lambda pair: pair[0])

    def start(self, option: Option) -> float:
        return option.start_s / HOUR_S * (option.price_per_hour + self.slack_per_hour)

    def chance_of_room(self, option: Option) -> float:
        """Estimates the chance that a launch finds room: one half if nothing is known.

        After a refusal it climbs back, more slowly the longer the zone was full.
        """
        setback, now = self._setbacks.get(option.key), self._situation.now
        if not setback:
            return 0.5
        since = setback.at if setback.full_since is None else setback.full_since
        return 0.5 * max(now - setback.at, 0) / (max(now - since, 0) + HORIZON_S)

    def _total(self, option: Option) -> float:
        restarts = 0.0
        if option.is_spot and (setback := self._setbacks.get(option.key)):
            freshness = math.exp(min(setback.at - self._situation.now, 0) / HORIZON_S)
            restarts = RESTARTS_AFTER_SETBACK * freshness * self._near_s / HORIZON_S
        running = option.price_per_hour * self._near_s / HOUR_S
        return (
            option.move_cost + (1 + restarts) * self.start(option) + running + self._later(option)
        )

    def _later(self, option: Option) -> float:
        """Past the horizon, a dear region costs its higher price or a move, whichever is less."""
        home = self._home
        floor = self._floors.get(option.region, option.price_per_hour)
        move_cost = home.move_cost or option.move_cost or self._situation.dearest_move_cost
        return min(max(floor - home.price_per_hour, 0) * self._far_h, move_cost)


def _start_or_wait(limits: _Limits, costs: _Costs) -> Decision:
    """Chooses the options that cost less than waiting for a cheaper, full zone.

    A zone is expected to stay full for as long again as it has been.
    """
    worthwhile, waiting = [], math.inf
    for cost, option in costs.ranked:
        if cost > waiting:
            break
        worthwhile.append(option)
        if (full_for_s := limits.full_for_s(option)) is not None:
            waiting = min(waiting, cost + costs.slack_per_hour * full_for_s / HOUR_S)
    slack = f"{_span(costs.slack_s)} of slack left"
    if keys := limits.in_turn(worthwhile):
        first = next(option for option in worthwhile if option.key == keys[0])
        return Decision(keys, f"trying {_name(first)}; {slack}")
    prices = [option.price_per_hour for option in worthwhile if option.is_spot]
    wanted = f"spot at up to ${max(prices):.2f}/h" if prices else "room"
    return Decision((), f"waiting for {wanted}; {slack}")


def _stay_or_move(limits: _Limits, costs: _Costs, current: Option) -> Decision:
    """Decides whether to leave the current option.

    Trying elsewhere means stopping first, and paying to start here again if all refuse.
    """
    coming_back = next(cost for cost, option in costs.ranked if option is current)
    staying = coming_back - costs.start(current)
    better = [(c, o) for c, o in costs.ranked if c < staying and limits.full_for_s(o) is None]
    leaving = coming_back
    for cost, option in reversed(better):
        leaving += costs.chance_of_room(option) * (cost - leaving)
    if leaving >= staying:
        return _stay(current, limits)
    keys = (*(option.key for _, option in better), current.key)
    return Decision(keys, f"leaving {_name(current)} to try {_name(better[0][1])}")


def _stay(current: Option, limits: _Limits) -> Decision:
    slack = _span(limits.slack_s(current))
    return Decision((current.key,), f"staying on {_name(current)}; {slack} of slack left")


def _safety_net(limits: _Limits) -> Decision:
    """Falls back to the cheapest on-demand option that is in time, or the quickest, or any spot."""
    hours = max(limits.situation.work_left_s, 0) / HOUR_S

    def merit(option: Option) -> tuple[float, float]:
        cost = option.move_cost + option.price_per_hour * (hours + option.start_s / HOUR_S)
        return max(option.start_s - limits.spare_s, 0), cost

    if keys := limits.in_turn(sorted(limits.on_demand, key=merit)):
        is_late = all(option.start_s > limits.spare_s for option in limits.on_demand)
        goal = "as soon as it can, which is after the deadline" if is_late else "on time"
        return Decision(keys, f"using on-demand to finish {goal}")
    spot = [option for option in limits.situation.options if option.is_spot]
    if keys := limits.in_turn(sorted(spot, key=merit)):
        return Decision(keys, "trying spot with no on-demand to fall back on, so it may be late")
    return Decision((), "waiting, as nothing has room; it may be late")


def _name(option: Option) -> str:
    market = "spot" if option.is_spot else "on-demand"
    return f"{market} in {option.region} at ${option.price_per_hour:.2f}/h"


def _span(seconds: float) -> str:
    return f"{seconds / HOUR_S:.0f}h" if seconds >= 2 * HOUR_S else f"{max(seconds, 0) // 60:.0f}m"
