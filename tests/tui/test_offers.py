import random

import pytest

from gpud.errors import GpudError
from tests.tui.fakes import FakeClient, busy, event, many_offers, offer
from tests.tui.viewer import SMALL, opened

CLOUD_ERROR = '[/] InvalidRequest {"errors": [{"code": "[/bold]"}]}'


def selling(offers):
    client = FakeClient(busy("lab"))
    client.for_sale = offers
    return client


def selected(viewer):
    return next((line for line in viewer.lines() if line.startswith(">")), "")


@pytest.mark.slow
async def test_scenario_37_the_selection_stays_on_its_offer_as_5000_are_reordered():
    client = selling(many_offers(5000))
    async with opened(client) as viewer:
        await viewer.press("2")
        await viewer.sees("5,000 of 5,000")
        await viewer.press("j", "j", "j")
        await viewer.until(lambda: "type00003" in selected(viewer))
        shuffled = random.Random(37).sample(client.for_sale, 5000)
        client.for_sale = [each | {"price_per_hour": 9.8765} for each in shuffled]
        client.send(events=[event(1, "lab", "no room", "refused")])
        await viewer.until(lambda: "9.8765" in selected(viewer))
        assert "type00003" in selected(viewer)
        await viewer.press("enter")
        await viewer.sees("GPU L40S", "Not the row you chose")


async def test_scenario_37_an_error_of_the_cloud_is_shown_as_it_is_and_a_key_tries_again():
    client = selling([offer(skipped=CLOUD_ERROR)])
    client.errors["offers"] = GpudError(CLOUD_ERROR)
    async with opened(client) as viewer:
        await viewer.press("2")
        await viewer.sees(f"Could not read the offers: {CLOUD_ERROR}")
        client.errors.clear()
        await viewer.press("ctrl+r")
        await viewer.sees(f"Skipped {CLOUD_ERROR}", ">×L4")


async def test_typing_filters_and_fires_no_shortcut():
    client = selling(many_offers(60))
    async with opened(client, SMALL) as viewer:
        await viewer.press("2")
        await viewer.sees("60 of 60")
        await viewer.press("slash", *"q1n?")
        await viewer.sees("/ q1n?", "0 of 60", "Nothing matches")
        await viewer.press("escape", "slash")
        await viewer.type("L4 !l40S")
        await viewer.press("down")
        await viewer.sees("10 of 60")
        await viewer.press("enter", "1", "2")
        await viewer.sees("/ L4 !l40S", "10 of 60")
        await viewer.press("escape")
        await viewer.sees("60 of 60")
        assert "type00006" in selected(viewer)


async def test_sorting_is_by_value_and_a_wide_price_far_down_is_whole():
    client = selling([*many_offers(300), offer(1234.5, vram_gb=100, instance_type="huge")])
    async with opened(client) as viewer:
        await viewer.press("2")
        await viewer.sees("301 of 301")
        await viewer.press("G")
        await viewer.until(lambda: "1234.5000  1234.5298" in selected(viewer))
        await viewer.press("g", "o", "o", "O")
        await viewer.sees("VRAM▼")
        await viewer.until(lambda: "huge" in selected(viewer))
