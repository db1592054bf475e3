import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpud.util.log_text import LogCleaner

PARTS = [*"\x1b\x1b\x1b[[]P\\\x07\x9b\x9c\x9d;0123mKJHc(? \r\n\t\x08é\u202e\ud800", "1" * 70]


def cleaned(pieces, keeps_styles=True):
    return "".join(map(LogCleaner(keeps_styles).clean, pieces))


@pytest.mark.parametrize(
    ("log", "on_a_terminal", "elsewhere"),
    [
        ("\x1b[1;38;5;9mé\x1b[m\t語\r\n", "\x1b[1;38;5;9mé\x1b[m\t語\r\n", "é\t語\r\n"),
        ("10%\r\x1b[K20%\r\x1b[2K", "10%\r\x1b[K20%\r\x1b[2K", "10%\r20%\r"),
        ("a\x1b[2J\x1b[H\x1b[?1049h\x1b[6n\x1b[>4;2m\x9b31m\x1bc\x1b(0b", "ab", "ab"),
        ("a\x1b]52;c;cm0=\x07b\x1b]8;;http://x\x1b\\c\x1bP+q54\x9cd", "abcd", "abcd"),
        ("a\x1b]0;never ended\nb\x1b[\nc", "a\nb\nc", "a\nb\nc"),
        ("a\x00\x07\x08\x0e\x7f\x85\u202e\u2066b", "ab", "ab"),
    ],
)
def test_only_what_a_progress_bar_needs_is_kept(log, on_a_terminal, elsewhere):
    assert cleaned([log]) == cleaned(log) == on_a_terminal
    assert cleaned([log], keeps_styles=False) == elsewhere


@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=6).map("".join), max_size=8))
def test_wherever_it_is_cut_the_result_is_the_same_and_cannot_steer_a_terminal(pieces):
    text = cleaned(pieces)
    assert text == cleaned(["".join(pieces)])
    assert text.count("\n") == "".join(pieces).count("\n")
    assert re.sub(r"\x1b\[[0-9;]*[mK]|[\r\n\t]", "", text).isprintable()
