"""No line that reaches a guard ends it, as its machine would then be unprotected."""

import json

import msgspec

from gpud.remote.job_messages import AskJob
from gpud.remote.messages import AskHistory, History, Hold, PrepareStop, SetAllowance, SetPolicy
from tests.robustness.spoiling import spoilt_json
from tests.vm.guard.contained import DEFAULT

MESSAGES = (
    Hold(1, 60),
    {"type": "hold", "id": 1, "pid": 2**31, "name": "train.py"},  # from a user of the VM
    AskHistory(1, 5),
    SetAllowance(1e6, "the budget is spent", 2e9),
    SetPolicy(DEFAULT, "lab", "", (4e9,)),
    AskJob(1, "key", "watch", 0),
    AskJob(1, "key", "cancel", 0),
    PrepareStop(1, True, "idle"),
)
LAST_ID = 424242


def test_a_guard_outlives_any_line_and_answers_only_in_the_protocol(vm):
    daemon = vm.guarded()
    daemon.report()
    guard = vm.guard_process()
    for message in MESSAGES:
        for line in spoilt_json(json.loads(msgspec.json.encode(message)), 40):
            if b'"id": true' not in line:  # which its reply would only repeat
                daemon.send(line)
        daemon.send(AskHistory(LAST_ID, 0))
        daemon.next(History, lambda reply: reply.id == LAST_ID)
    assert daemon.set_policy(msgspec.structs.replace(DEFAULT, revision=10**500))
    assert (vm.guard_process(), vm.is_off) == (guard, False)
