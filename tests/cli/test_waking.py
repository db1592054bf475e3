from contextlib import nullcontext
from types import SimpleNamespace

from gpud.cli.waking import wait_until_reachable
from tests.tui.fakes import busy


def test_a_login_during_a_start_waits_for_scratch_but_not_for_the_set_up():
    views = [busy("lab", state="launching", restoring_scratch=x) for x in (True, False, False)]
    updates = ({"events": [], "machines": [each]} for each in views)
    wait_until_reachable(SimpleNamespace(watch=lambda *_: nullcontext(updates)), views[0])
    assert len(list(updates)) == 1
