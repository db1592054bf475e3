import re
from random import Random

from gpud.clouds.tags import LONGEST_MEMO
from gpud.machines.tag_record import machine_tag_record
from gpud.recovery.model import unpack
from gpud.settings.policies import BLANK, apply_layer, keys_between
from gpud.store.identity import Claim

CLAIM = Claim(1, -1_800_000_000, "0123456789")


def a_machine(lab):
    lab.up()
    return lab.daemon.reconciler.named("lab").machine


def test_a_memo_fits_in_labels_and_one_that_is_edited_or_cut_is_no_memo(lab):
    text, random = machine_tag_record(a_machine(lab), CLAIM), Random(0)
    assert re.fullmatch("[a-z0-9]+", text)
    assert unpack(text).claim == CLAIM
    for at in range(len(text) - 1):
        edited = text[:at] + random.choice("abc234é -") + text[at + 1 :]
        assert (unpack(text[:at]), unpack(edited) in (None, unpack(text))) == (None, True)


def test_a_policy_that_is_too_long_is_left_out_and_the_claim_is_not(lab):
    machine = a_machine(lab)
    machine.spec.policy_name = Random(0).randbytes(900).hex()
    text = machine_tag_record(machine, CLAIM)
    assert (len(text) <= LONGEST_MEMO, unpack(text).rules, unpack(text).claim) == (
        True,
        None,
        CLAIM,
    )


def test_a_policy_comes_back_exactly_from_its_keys():
    layer = {
        "finished": "1d1h1m1.5s",
        "attended": "90s",
        "cpu_percent": "1234567.891",
        "ignore": "cpu,disk",
        "start_at": "mon-fri 08:30; sat 10:00",
        "budget": "0",
        "before_stop": "a; b",
        "preempt_signal": "off",
        "save_at_stop": "on",
        "keep_saves": "7",
    }
    policy = apply_layer(BLANK, layer)
    assert apply_layer(BLANK, keys_between(BLANK, policy)) == policy
    assert apply_layer(policy, keys_between(policy, BLANK)) == BLANK
