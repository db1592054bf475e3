from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from gpud.errors import UsageError
from gpud.policy.schedule import instants, parse_time_of_week

PARIS = ZoneInfo("Europe/Paris")


def local(times, first, last):
    span = (datetime.fromisoformat(day).replace(tzinfo=PARIS).timestamp() for day in (first, last))
    return [f"{datetime.fromtimestamp(at, PARIS):%a %H:%M}" for at in instants(times, PARIS, *span)]


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("8:30", {0, 1, 2, 3, 4, 5, 6}),
        ("Mon-Fri 08:30", {0, 1, 2, 3, 4}),
        ("weekends 8:30", {5, 6}),
        ("fri-mon 8:30", {4, 5, 6, 0}),
        ("tuesday, thurs 8:30", {1, 3}),
    ],
)
def test_days_as_people_write_them(text, days):
    assert parse_time_of_week(text)[0] == days


@pytest.mark.parametrize("text", ["", "25:00", "8", "t 8:30", "8:30 pm", "mon"])
def test_anything_else_is_refused(text):
    with pytest.raises(UsageError, match="08:30"):
        parse_time_of_week(text)


def test_times_keep_to_the_wall_clock_across_its_changes():
    spring = local(["02:30", "19:00"], "2027-03-27", "2027-03-29")
    assert spring == ["Sat 02:30", "Sat 19:00", "Sun 03:30", "Sun 19:00"]
    assert local(["sun 02:30"], "2027-10-25", "2027-11-01") == ["Sun 02:30"]
