import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpud.errors import UsageError
from gpud.settings import IdleWaits
from gpud.util.durations import LONGEST_S, format_duration, parse_duration, parse_wait


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("30m", 1800),
        ("1h30m", 5400),
        ("7d", 604800),
        (" 1H 30M ", 5400),
        ("1.5h", 5400),
    ],
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "-5m", "5x", "1h30", "m", "400d", "9" * 5000 + "s"])
def test_anything_else_is_refused_with_the_form_to_use(text):
    with pytest.raises(UsageError, match=r"1h30m|365d"):
        parse_duration(text)


def test_off_is_not_zero():
    assert parse_wait("Off") is None
    for zero in ("0", "0s", "0m"):
        with pytest.raises(UsageError, match='"off"'):
            parse_wait(zero)


@given(st.text("0123456789.dhms -", max_size=12))
def test_a_parsed_duration_is_within_the_limit(text):
    with contextlib.suppress(UsageError):
        assert 0 <= parse_duration(text) <= LONGEST_S


@given(st.integers(0, LONGEST_S))
def test_a_written_duration_reads_back_nearly_whole(seconds):
    assert seconds * 0.95 <= parse_duration(format_duration(seconds)) <= seconds


@pytest.mark.parametrize(
    ("idle_s", "waits"),
    [
        (2700, (2700, 2700, 7200, 21600)),
        (10800, (10800, 10800, 10800, 21600)),
        (None, (None, None, None, None)),
    ],
)
def test_idle_sets_the_two_short_waits_and_never_shortens_the_long_ones(idle_s, waits):
    defaults = IdleWaits().policy()
    policy = defaults.with_idle(None, defaults).with_idle(idle_s, defaults)
    assert (policy.finished_s, policy.attended_s, policy.holding_s, policy.unknown_s) == waits
    assert policy.revision == 3
