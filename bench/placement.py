"""What a job with a deadline costs under `pricing.placement`, on recorded spot availability.

The model:
- The policy sees every price, and learns of room only by a launch. A refusal is free and instant.
- A running job stops before it tries elsewhere. If all refuse, it pays to start again where it was.
- A start is 13 paid minutes with no progress, and a change of region is $1. The first region is
  free. A preemption loses no work, and on-demand always has room.
- The policy is asked at each step of the trace, but not more often than once a minute.

The policy's constants were chosen on the first half of the traces in `TUNED_ON`. Only the second
half of those is used here, except by the reference jobs, which span their whole trace.
"""

import math
from statistics import fmean

from bench import spot_traces
from bench.measuring import Row
from bench.spot_market import Job, Trace, replay
from bench.spot_optimum import least_cost
from pricing.placement import HOUR_S, Decision

TUNED_ON = {"AWS V100, 2023", "GCP H100, 2025", "AWS 8 × K80, 2022", "AWS 1 × V100, 2022"}
TICK_S = 60
TARGET = 46.50
# Hours of work, and hours to the deadline.
SHAPES = [(2, 3), (2, 24), (12, 13), (12, 18), (24, 48), (48, 52), (48, 60), (48, 96), (168, 200)]
OTHER_SHAPES = [(4, 6), (12, 24), (48, 60)]


def measure():
    if not spot_traces.TRACES.exists():
        yield Row("Spot traces", "not beside the checkout (../shared/data/spot_traces)")
        return
    trace = spot_traces.v100_2023()
    yield from _reference(trace)
    for shape in SHAPES:
        yield from _held_out(trace, shape, count=30)
    for other in spot_traces.others():
        for shape in OTHER_SHAPES:
            yield from _held_out(other, shape, count=15)


def _reference(trace):
    work, within = 886, 1108
    firsts = range(0, trace.steps - within + 1, 500)
    jobs = [Job(first, work * trace.step_s, within * trace.step_s) for first in firsts]

    def mean_cost(policy, region=None):
        zones = [zone for zone in trace.zones if region in (None, zone.region)]
        return fmean(replay(trace._replace(zones=zones), job, policy=policy).cost for job in jobs)

    by_region = [mean_cost(_cheapest_first, region) for region in {z.region for z in trace.zones}]
    for what, cost, published in [
        ("On-demand", mean_cost(_on_demand), "$147.52"),
        ("Spot in the best region", min(by_region), "$51.26"),
        ("Spot in the worst region", max(by_region), "$111.19"),
        ("Cheapest zone with room", mean_cost(_cheapest_first), "$48.56"),
        ("The least possible", fmean(least_cost(trace, job) for job in jobs), "$45.15"),
    ]:
        yield Row(
            f"{what}, {len(jobs)} jobs", f"${cost:.2f}", published, f"${cost:.2f}" == published
        )

    yield _against_target("gpud", [replay(trace, job) for job in jobs])
    finer, split = _in_steps_of(trace, 15)
    finer_jobs = [job._replace(first_step=job.first_step * split) for job in jobs]
    outcomes = [replay(finer, job, TICK_S // finer.step_s) for job in finer_jobs]
    yield _against_target("gpud, asked once a minute and seeing preemptions that late", outcomes)
    for shift in (100, 200, 300, 400):
        shifted = [job._replace(first_step=job.first_step + shift) for job in jobs[:-1]]
        yield _beside_cheapest_first(f"{len(shifted)} of them, {shift} steps later", trace, shifted)
    later = [job for job in jobs if job.first_step >= trace.steps // 2]
    yield _beside_cheapest_first(f"The {len(later)} of them in the second half", trace, later)


def _against_target(what, outcomes):
    cost = fmean(outcome.cost for outcome in outcomes)
    counts = ", ".join(
        f"{fmean(getattr(outcome, name) for outcome in outcomes):.1f} {name}"
        for name in ("starts", "moves", "refusals")
    )
    promised = max(outcome.promised for outcome in outcomes)
    dearest = max(outcome.cost for outcome in outcomes)
    measured = f"${cost:.2f} ({counts}); dearest ${dearest:.2f}, of ${promised:.2f} promised"
    is_met = cost <= TARGET and _kept_promises(outcomes)
    return Row(what, f"{measured}; {_broken(outcomes)}", f"${TARGET:.2f}; 0, 0", is_met)


def _held_out(trace, shape, count):
    work_h, within_h = shape
    first = trace.steps // 2 if trace.name in TUNED_ON else 0
    last = trace.steps - math.ceil(within_h * HOUR_S / trace.step_s)
    if last > first:
        steps = [first + (last - first) * index // (count - 1) for index in range(count)]
        jobs = [Job(step, work_h * HOUR_S, within_h * HOUR_S) for step in steps]
        yield _beside_cheapest_first(f"{trace.name}: {work_h} h within {within_h} h", trace, jobs)


def _beside_cheapest_first(what, trace, jobs):
    steps_per_tick = math.ceil(TICK_S / trace.step_s)
    ours = [replay(trace, job, steps_per_tick) for job in jobs]
    theirs = [replay(trace, job, steps_per_tick, _cheapest_first) for job in jobs]
    cost, plain = fmean(each.cost for each in ours), fmean(each.cost for each in theirs)
    measured = f"${cost:.2f} against ${plain:.2f} ({cost / plain - 1:+.1%}); {_broken(ours)}"
    if late := sum(outcome.is_late for outcome in theirs):
        measured += f"; cheapest-first left {late} unfinished"
    return Row(what, measured, "0, 0", _kept_promises(ours))


def _kept_promises(outcomes):
    return not any(outcome.is_late or outcome.cost > outcome.promised for outcome in outcomes)


def _broken(outcomes):
    late = sum(outcome.is_late for outcome in outcomes)
    return f"{late} late, {sum(each.cost > each.promised for each in outcomes)} over the promise"


def _in_steps_of(trace, step_s):
    split = trace.step_s // step_s

    def stretch(values):
        return [value for value in values for _ in range(split)]

    zones = [
        zone._replace(has_room=stretch(zone.has_room), spot_price=stretch(zone.spot_price))
        for zone in trace.zones
    ]
    return Trace(trace.name, step_s, zones), split


def _on_demand(situation, memory):
    options = [option for option in situation.options if not option.is_spot]
    hours = situation.work_left_s / HOUR_S
    cheapest = min(options, key=lambda option: option.move_cost + option.price_per_hour * hours)
    return Decision((situation.current or cheapest.key,), "")


def _cheapest_first(situation, memory):
    """It stays until preempted, and takes on-demand once only two starts' time is to spare."""
    spare_s = situation.deadline - situation.now - situation.work_left_s
    if situation.current:
        return Decision((situation.current,), "")
    if spare_s <= 2 * situation.options[0].start_s:
        return _on_demand(situation, memory)
    full = {
        key
        for key, retry in memory.setbacks.items()
        if retry.full_since is not None and retry.at == situation.now
    }
    spot = [option for option in situation.options if option.is_spot and option.key not in full]
    spot.sort(key=lambda option: option.price_per_hour)
    return Decision(tuple(option.key for option in spot), "")
