import pytest

from gpud.errors import UsageError
from tests.tui.fakes import NOW, POLICY, FakeClient, busy, event, gpu, idle, stopped
from tests.tui.viewer import LARGE, SMALL, opened
from tui.actions import ACTIONS

HOSTILE = "[bold red]x[/] [@click=app.quit]y [/oops \x1b[2J end"


def many(count):
    return FakeClient(*(busy(f"m{number:03}") for number in range(count)))


async def test_the_table_shows_every_machine_and_the_header_their_spend():
    client = FakeClient(stopped("old"), busy("lab"), idle("notes", gpu="H100", gpu_count=8))
    async with opened(client) as viewer:
        await viewer.sees("2 running", "Spending $0.7568/h")
        assert [viewer.row(name) for name in ("lab", "notes", "old")] == [
            "running L4 aws us-east-1a 0.3512 █ 87% – busy: train.py is using the GPU",
            "running 8×H100 aws us-east-1a 0.3512 ▁ 0% 9m5s idle: work has ended",
            "stopped L4 aws us-east-1a 0.3512 – – you asked for it",
        ]


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_the_details_show_each_gpu_the_policy_the_guard_the_alert_and_events(size):
    client = FakeClient(busy("lab", gpus=[gpu(90), gpu(10, 512)], alert="The disk is full."))
    client.past = [event(1, "lab", "launched i-lab"), event(2, "other", "not its own")]
    async with opened(client, size) as viewer:
        client.send(events=[client.past[0], event(3, "lab", "became ready")])
        await viewer.sees(
            "! 1 alert",
            "Alert The disk is full.",
            "GPU 0 90% ━━━━━━━━━· 10.0 of 22.5 GiB 61 W train.py",
            "GPU 1 10% ━········· 0.5 of 22.5 GiB",
            f"Policy {POLICY}",
            "Guard alive",
            "became ready",
            "launched i-lab",
        )
        assert viewer.text().count("launched i-lab") == 1
        assert "not its own" not in viewer.text()


async def test_missing_readings_are_dashes_and_never_zero():
    unread = busy("lab", activity="unknown", gpus=[gpu(0), gpu(None, None)], guarded=False)
    blank = dict.fromkeys(["cloud", "region", "zone", "gpu", "price_per_hour", "disk_gb"])
    async with opened(FakeClient(unread, stopped("new", state="waiting", **blank))) as viewer:
        await viewer.sees("GPU 1 – – of 22.5 GiB", "Guard unprotected")
        assert "0.3512 – – unknown" in viewer.row("lab")
        assert viewer.row("new").startswith("waiting – – – – –")


async def test_the_sparkline_follows_the_readings_and_starts_afresh_after_a_stop():
    client = FakeClient(idle("lab"))
    async with opened(client) as viewer:
        for use in (1, 50, None, 100):
            client.send(busy("lab", gpus=[gpu(use)]))
        await viewer.sees("▁▂▅ █ 100%")
        client.send(stopped("lab"))
        client.send(idle("lab"))
        await viewer.sees("0.3512 ▁ 0%")


async def test_the_countdown_ticks_between_updates_and_ends_when_work_resumes():
    client, now = FakeClient(idle("lab")), [NOW]
    async with opened(client, clock=lambda: now[0]) as viewer:
        now[0] += 7
        await viewer.sees("0% 8m58s", "stops in 8m58s", "● connected")
        now[0] += 3600
        await viewer.sees("0% 0s", "no news for 1h")
        client.send(busy("lab"))
        await viewer.sees("87% – busy", "● connected")


async def test_the_selection_stays_on_its_machine_as_others_come_and_go():
    client = FakeClient(busy("b"), busy("c"), busy("d"))
    async with opened(client) as viewer:
        await viewer.press("j")
        await viewer.is_on("c")
        client.send(*(busy(f"a{number}") for number in range(40)), idle("c"), removed=["b"])
        await viewer.sees("42 running", "stops in 9m5s")
        await viewer.is_on("c")
        client.send(removed=["c"])
        await viewer.is_on("d")


async def test_keys_reach_every_one_of_200_machines_and_the_headings_stay():
    async with opened(many(200), SMALL) as viewer:
        for key, name in [("k", "m000"), ("pagedown", "m008"), ("G", "m199"), ("up", "m198")]:
            await viewer.press(key)
            await viewer.is_on(name)
            assert "NAME STATE" in viewer.text()
        await viewer.press("enter")
        await viewer.loses("NAME STATE")
        await viewer.press("escape")
        await viewer.is_on("m198")
        await viewer.press("home")
        await viewer.is_on("m000")


async def test_a_click_selects_a_row_or_a_view():
    async with opened(many(3)) as viewer:
        await viewer.pilot.click("Table", offset=(5, 3))
        await viewer.is_on("m002")
        await viewer.pilot.click("Tabs", offset=(35, 0))
        await viewer.sees("No images yet")


async def test_tab_reaches_details_that_do_not_fit():
    client = many(30)
    client.machines["m000"]["gpus"] = [gpu()] * 8
    async with opened(client, SMALL) as viewer:
        assert "Guard alive" not in viewer.text()
        await viewer.press("tab", "end")
        await viewer.sees("Guard alive")
        assert viewer.cursor() == "m000"


async def test_a_narrow_terminal_keeps_name_state_and_the_whole_price():
    client = FakeClient(busy("a-long-name-" + "x" * 28, price_per_hour=123.4567))
    async with opened(client) as viewer:
        for size in [SMALL, (50, 16)]:
            await viewer.pilot.resize_terminal(*size)
            await viewer.until(lambda: "…  running" in viewer.lines()[4])
            assert viewer.cursor().startswith("a-long-name-")
            assert " 123.4567" in viewer.lines()[4]
            assert "PLACE" not in viewer.text()
        await viewer.pilot.resize_terminal(40, 10)
        await viewer.sees("gpud needs 50×16 or more.")
        await viewer.press("s")
        assert len(viewer.app.screen_stack) == 1


async def test_outside_text_is_shown_as_it_is():
    client = FakeClient(busy("lab", reason=HOSTILE, zone="[b]\x1b", alert=HOSTILE))
    client.past = [event(1, "lab", HOSTILE)]
    async with opened(client, (200, 40)) as viewer:
        await viewer.until(lambda: viewer.text().count(HOSTILE.replace(" \x1b", " ")) == 4)
        assert "\x1b" not in "".join(viewer.lines())


async def test_events_that_cannot_be_read_say_why():
    client = FakeClient(busy("lab"))
    client.errors["why"] = UsageError('Unknown setting "ownr".')
    async with opened(client) as viewer:
        await viewer.sees('Could not be read: Unknown setting "ownr".', "s Stop")


async def test_help_lists_every_action_of_the_registry():
    assert len({action.id for action in ACTIONS}) == len(ACTIONS)
    async with opened(FakeClient(), (120, 110)) as viewer:
        await viewer.press("2", "question_mark")
        await viewer.sees("Help Offers enter Launch")
        await viewer.sees(*(f"{action.shown_as} {action.help}" for action in ACTIONS))
        await viewer.press("escape")
        await viewer.loses("To the top")


async def test_a_keymap_can_move_an_action_by_its_id():
    async with opened(FakeClient(busy("lab"))) as viewer:
        viewer.app.set_keymap({"machine.stop": "z"})
        await viewer.press("z")
        await viewer.sees("Stop lab?")


def colours(viewer):
    strips = viewer.app.screen._compositor.render_strips()
    styles = {segment.style for strip in strips for segment in strip if segment.style}
    found = {colour for style in styles for colour in (style.color, style.bgcolor)}
    return {colour.get_truecolor() for colour in found if colour and not colour.is_default}


async def test_the_light_theme_repaints_the_table():
    def background():
        return viewer.app.screen.get_style_at(4, 4).bgcolor.get_truecolor()

    async with opened(FakeClient(busy("lab"))) as viewer:
        assert max(background()) < 128
        assert colours(viewer)
        await viewer.press("ctrl+t")
        await viewer.until(lambda: min(background()) > 128)


async def test_no_color_uses_none_and_still_marks_the_cursor_and_alerts(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with opened(FakeClient(busy("lab", alert="The disk is full."))) as viewer:
        await viewer.press("ctrl+t")
        await viewer.sees(">!lab running")
        assert colours(viewer) == set()
        await viewer.press("d")
        await viewer.sees("Cancel Delete")
        assert colours(viewer) == set()


async def test_an_adopted_machine_can_be_stopped_and_neither_moved_nor_deleted():
    async with opened(FakeClient(busy("theirs", is_adopted=True)), showing="s Stop") as viewer:
        await viewer.press("colon")
        await viewer.sees("gpud stop")
        assert "gpud rm" not in viewer.text() and "gpud move" not in viewer.text()
