"""Whatever a parser is given, the outcome is a sound value or its own refusal."""

import base64
import json
import math
import zlib
from datetime import UTC

import msgspec
import pytest

from gpud.clouds.boot import host_keys_from_console, stop_record_from_console
from gpud.clouds.interface import StopRecord
from gpud.errors import UsageError
from gpud.local.preset import find_preset
from gpud.policy.keys import POLICY_KEYS
from gpud.policy.model import Policy
from gpud.policy.replay.log import Log
from gpud.policy.replay.recordings import from_log
from gpud.policy.replay.stops import replay
from gpud.policy.schedule import instants, parse_time_of_week
from gpud.policy.stop_reasons import StopReason
from gpud.recovery import model
from gpud.remote.keys import usable_host_keys
from gpud.remote.setup_command import STATE_MARK, read_state
from gpud.settings import IdleWaits
from gpud.settings.policies import apply_layer
from gpud.settings.reading import parse_settings
from gpud.sync.places import BucketPlace, parse_place
from gpud.vm.common.host import STOP_LINE_PREFIX
from pricing import aws_advisor, azure, gcp
from pricing.errors import PricingError
from pricing.offers import Offer
from tests.emulators.gcp.catalog import sku
from tests.pricing.test_azure import row
from tests.robustness import samples
from tests.robustness.spoiling import outcomes, spoilt_json, spoilt_texts, spoilt_values
from tests.simulation.cloud import new_host_key

POLICY = IdleWaits().policy()
WEEK_S = 7 * 86400
DEEP_TOML = ["gpu = " + "[" * 2000, "gpu = " + "{a=" * 2000, "gpu = " + "9" * 5000]
POLICY_VALUES = {
    "DURATION": "0.5h10m",
    "N": "12",
    "SIGNALS": "gpu, disk",
    "TIMES": "mon-fri 08:30; sat 10:00",
    "DOLLARS": "$12.50",
    "COMMAND": "echo saved",
    "SIGNAL": "SIGUSR1",
    "'SRC -> DST'": "~/code -> /srv/code; s3://bucket/a -> /b",
}


def test_a_time_of_the_week_falls_once_on_each_of_its_days():
    def read(text):
        days, _ = parse_time_of_week(text)
        assert len(instants([text], UTC, 0, WEEK_S)) == len(days) > 0

    outcomes(read, spoilt_texts("mon-fri,sun 08:30", 600), UsageError)


def test_a_time_with_long_names_is_read_to_its_end():
    days = "monday, tuesday, wednesday, thursday, friday, saturday, sunday, mon, tues "
    assert parse_time_of_week(f"{days} 08:30")[1].minute == 30
    with pytest.raises(UsageError):
        parse_time_of_week(f"{days} 08:30 pm")


@pytest.mark.parametrize("key", POLICY_KEYS)
def test_a_policy_that_is_accepted_can_be_stored_and_described(key):
    form = POLICY_KEYS[key][0].partition("|")[0]
    good = POLICY_VALUES.get(form, form)

    def read(value):
        policy = apply_layer(POLICY, {key: value})
        assert msgspec.json.decode(msgspec.json.encode(policy), type=Policy) == policy
        assert policy.describe() and "\0" not in "".join(policy.in_words().values())

    odd = [True, 0, -1, math.nan, math.inf, 10**400, [], [""], "~\0"]
    outcomes(read, [good, *odd, *spoilt_texts(good, 100)], UsageError)


@pytest.mark.parametrize(
    "good", ["lab:~/data", "s3://bucket/a/b", "https://acct.blob.example/box/a?sig=hush", "~/x"]
)
def test_a_place_in_a_bucket_never_leads_out_of_it(good):
    texts = ["", *(each.replace("\0", "") for each in spoilt_texts(good, 400))]  # as arguments are
    for place in outcomes(parse_place, texts, UsageError):
        if isinstance(place, BucketPlace):
            assert "/" not in place.bucket and ".." not in place.path.split("/")


@pytest.mark.slow
def test_settings_that_are_accepted_give_a_policy_and_a_zone(tmp_path):
    text = samples.SETTINGS + 'catalog = "~/prices.csv"\n[clouds.aws]\nallow_from = ["10.0.0.0/8"]'
    read = outcomes(
        lambda each: parse_settings(each, tmp_path),
        [*spoilt_texts(text, 2000), *DEEP_TOML],
        UsageError,
    )
    assert all(each.policy(None, {}) and each.zone() for each in read)


def test_a_preset_moves_no_file_outside_its_project(tmp_path):
    def read(text):
        (tmp_path / "gpud.toml").write_text(text)
        return find_preset(tmp_path).values

    for values in outcomes(read, [*spoilt_texts(samples.PRESET, 1000), *DEEP_TOML], UsageError):
        assert all(each.startswith(str(tmp_path)) for each in values.get("push", ()))
        assert all(f"-> {tmp_path}/" in each for each in values.get("pull", ()))


def test_a_log_that_is_accepted_can_be_replayed(tmp_path):
    def read(text):
        (tmp_path / "gpu.csv").write_text(text)
        return replay(from_log(Log(tmp_path / "gpu.csv"), POLICY), POLICY)

    for result in outcomes(read, spoilt_texts(samples.GPU_LOG, 300), UsageError):
        assert all(0 <= stop.saved_s <= result.recorded_s for stop in result.stops)


def test_azure_s_feed_gives_real_prices_or_a_refusal():
    def read(page):
        return azure.linux_prices(azure._all_items("", lambda _: page), "eastus", 2e9)

    pages = spoilt_json({"Items": [row(0.526, effectiveEndDate="9999-12-31T23:59:59Z")]})
    for prices in outcomes(read, pages, PricingError):
        assert all(0 < price < math.inf for price in prices.values())


def test_gcp_s_catalog_gives_real_prices_or_a_refusal():
    good = sku("Nvidia L4 GPU running in Americas", ["us-central1"], 0.56, "h")
    huge = json.loads(json.dumps(good).replace('"units": "0"', f'"units": "{"9" * 5000}"'))
    assert huge != good

    def read(item):
        return gcp.read_rates([msgspec.convert(item, gcp.Sku)])

    refusals = PricingError, msgspec.ValidationError
    for rates in outcomes(read, [huge, *spoilt_values(good)], refusals):
        assert all(0 < rate < math.inf for rate in rates.values())


def test_the_spot_advisor_s_data_gives_risks_from_0_to_1_or_a_refusal():
    good = {
        "ranges": [{"index": 0, "label": "<5%"}, {"index": 1, "label": "5-10%"}],
        "spot_advisor": {"r": {"Linux": {"g6.xlarge": {"s": 70, "r": 1}}}},
    }
    offer = Offer("aws", "r", "z", "g6.xlarge", "spot", 1, 0, "test", "L4", 1, 24, 4, 16)
    for advice in outcomes(aws_advisor.read_advice, spoilt_json(good), PricingError):
        assert 0 <= (advice.rate(offer).risk or 0) <= 1


def packed(content):
    return base64.b32encode(zlib.compress(content)).decode().rstrip("=").lower()


def test_a_memo_is_whole_or_none(lab):
    lab.up()
    text = lab.cloud.vm.memo
    good = model.unpack(text)
    assert isinstance(good, model.MachineTagRecord)
    assert all(model.unpack(each) in (good, None) for each in spoilt_texts(text, 300))
    lines = spoilt_json(json.loads(msgspec.json.encode(good)))
    for found in filter(None, outcomes(lambda line: model.unpack(packed(line)), lines, ())):
        assert model.unpack(model.pack(found)) == found
        assert (found.boot.user or "").isprintable()
    assert model.unpack(packed(b" " * 500_000 + msgspec.json.encode(good))) is None


def test_a_set_up_s_state_is_safe_to_show():
    good = {"state": "running", "phase": "pip", "log": ["Collecting torch"], "offset": 17}
    outputs = (STATE_MARK + line.decode(errors="replace") for line in spoilt_json(good))
    for state in outcomes(read_state, outputs, ValueError):
        assert "".join([state.phase, *state.log]).isprintable()


def test_a_console_gives_only_keys_that_are_one_line_each():
    key = new_host_key()
    console = f"-----BEGIN SSH HOST KEY KEYS-----\n{key} root\n-----END SSH HOST KEY KEYS-----\n"
    texts = spoilt_texts(console, 200)
    found = outcomes(lambda text: usable_host_keys(host_keys_from_console(text)), texts, ())
    assert {(), (key,)} <= set(found)
    assert all(each.isprintable() and each.count(" ") == 1 for keys in found for each in keys)


def test_a_console_gives_a_farewell_or_none():
    lines = spoilt_json({"instance": "a", "at": 5, "reason": "idle"})
    texts = (STOP_LINE_PREFIX + line.decode(errors="replace") for line in lines)
    found = outcomes(lambda text: stop_record_from_console(text, "a"), texts, ())
    assert None in found and StopRecord(5, StopReason("other", "idle")) in found


@pytest.mark.parametrize("start", [STOP_LINE_PREFIX + "{", "-----BEGIN SSH HOST KEY KEYS-----"])
def test_a_console_full_of_beginnings_is_read_in_one_pass(start):
    """Read again from each, it would hold the whole daemon for longer than a test may take."""
    said = STOP_LINE_PREFIX + json.dumps({"instance": "a", "at": 5, "reason": "idle"})
    console = f"{said}\n{start * 300_000}"
    assert stop_record_from_console(console, "a") == StopRecord(5, StopReason("other", "idle"))
    assert host_keys_from_console(console) == []
