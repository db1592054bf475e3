import secrets
import shutil

import pytest
from msgspec.structs import replace

from gpud.clouds.sandbox.disk import HOME
from gpud.clouds.sandbox.state import DiskRecord, State, VmRecord
from tests.robustness import audit
from tests.robustness.kills import Trial

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_twelve_kills_inside_operations_do_no_harm(gpud):
    trial = Trial(gpud, seed=0)
    trial.run(12)
    assert len({operation for operation, _ in trial.kills}) >= 4


def test_the_audit_sees_each_kind_of_harm(gpud):
    trial, state = Trial(gpud, seed=0), State(gpud.sandbox)
    trial.perform("up")
    trial.perform("stop")
    (vm,), (disk,) = state.all(VmRecord), state.all(DiskRecord)

    def harm(expected="stopped"):
        return {
            each.partition(":")[0] for each in audit.faults_at_rest(gpud, expected, trial.marker)
        }

    assert (harm(), harm("running")) == (set(), {"mismatch", "processes"})
    stranger = replace(disk.tags, token=secrets.token_hex())
    for record, observed in (
        (replace(disk, id="disk-0", tags=stranger), {"untracked", "disks"}),
        (replace(vm, id="instance-0", tags=stranger), {"untracked", "duplicate", "mismatch"}),
    ):
        state.write(record)
        assert harm() == observed
        shutil.rmtree(state.path(record.id))
    (state.root(disk.id) / HOME / audit.MARKER).write_text("an earlier one")
    assert harm() == {"lost"}
