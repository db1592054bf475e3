"""The real timers, whose rules tests/simulation/timers.py follows."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from gpud.runtime import timers as module

HOUR = 3600


@pytest.fixture
async def timers(monkeypatch):
    monkeypatch.setattr(module, "CLOCK_CHECK_S", 0.01)
    timers = module.Timers()
    timers.runs = asyncio.Queue()
    timers.every("chore", HOUR, lambda: timers.runs.put_nowait(None))
    yield timers
    timers.close()


def due_in(timers):
    return (timers.scheduler.get_job("chore").next_run_time - datetime.now(UTC)).total_seconds()


def shift_due_time(timers, hours):
    timers.scheduler.modify_job("chore", next_run_time=datetime.now(UTC) + timedelta(hours=hours))


async def test_a_run_is_brought_forward_and_never_put_off(timers):
    timers.run_within("chore", 600)
    timers.run_within("chore", 900)
    assert due_in(timers) == pytest.approx(600, abs=60)
    timers.run_within("chore", 0)
    await timers.runs.get()
    assert due_in(timers) == pytest.approx(HOUR, abs=60)


@pytest.mark.parametrize("back_s", [50, 2 * HOUR])
async def test_a_clock_that_is_set_back_delays_no_run(timers, back_s):
    shift_due_time(timers, back_s / HOUR)
    timers._clock_offset_s += back_s
    await asyncio.wait_for(timers.runs.get(), 30)
    assert due_in(timers) == pytest.approx(HOUR, abs=60)


async def test_a_slow_chore_does_not_overlap_itself(timers):
    async def slow():
        timers.runs.put_nowait(None)
        await asyncio.sleep(HOUR)

    timers.every("slow", HOUR, slow, first_s=0)
    await timers.runs.get()
    timers.run_within("slow", 0)
    await asyncio.sleep(0.05)
    assert timers.runs.empty()


async def test_scenario_36_a_chore_that_was_missed_all_night_runs_once(timers):
    shift_due_time(timers, -8)
    await timers.runs.get()
    await asyncio.sleep(0.05)
    assert timers.runs.empty()
