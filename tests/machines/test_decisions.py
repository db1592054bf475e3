"""The pure decisions, called directly. Each table maps a row's name to its input and its result."""

import pytest

from gpud.machines.decide import Wait, next_step
from gpud.machines.evidence import is_stop_after_listing
from gpud.machines.gc import first_to_go, leftovers_to_delete
from gpud.machines.observe import apply_listing
from gpud.machines.observed import Step
from tests.machines.records import (
    ELSEWHERE,
    HERE,
    LAG_S,
    LONG_AGO,
    NOW,
    OLD_TOKEN,
    TOKEN,
    booting,
    having,
    instance,
    new,
    resource,
    running,
    stop_record,
    stopped,
    without_instance,
)

WAIT = None


def table(columns, rows):
    return pytest.mark.parametrize(columns, rows.values(), ids=list(rows))


def coming_up():
    return running().starting(accepted=True)


def in_doubt(**launch):
    return new().starting().launch_in_doubt(**launch)


STEPS = {
    "a new machine": (new().starting(), Step.LAUNCH),
    "between rounds": (new().starting(next_round_in=30), WAIT),
    "an expired request": (new().starting(expires_in=0), Step.EXPIRE),
    "a step that is backing off": (new().starting().backing_off(Step.LAUNCH, 5), WAIT),
    "another computer's request": (new().starting().only_watched(), WAIT),
    "failover goes before cleanup": (new().starting().needing_cleanup(), Step.LAUNCH),
    "cleanup between rounds": (new().starting(next_round_in=30).needing_cleanup(), Step.CLEAN_UP),
    "a lost launch is cleaned up before the next": (
        new().starting().needing_cleanup().with_lost_launch(600),
        Step.CLEAN_UP,
    ),
    "a lost launch, too soon": (new().with_lost_launch(1), WAIT),
    "a lost launch is looked for again": (new().with_lost_launch(0), Step.RECHECK_LOST_LAUNCH),
    "in doubt, with no listing": (in_doubt().not_listed_lately(), Step.REFRESH),
    "in doubt, and not listed": (in_doubt(called_ago=2 * LAG_S), Step.RESEND),
    "in doubt, past twice the lag": (in_doubt(called_ago=2 * LAG_S + 2), Step.DROP_ATTEMPT),
    "in doubt, above the ceiling": (in_doubt(price=1.3), WAIT),
    "in doubt, and expired": (new().starting(expires_in=0).launch_in_doubt(), WAIT),
    "in doubt, and being removed": (new().launch_in_doubt().removing(), WAIT),
    "booting": (booting(), WAIT),
    "no host key": (coming_up().without_host_keys(), Step.PIN_HOST_KEYS),
    "a recipe": (coming_up().with_recipe().reporting(), Step.SET_UP),
    "its GPU answers": (coming_up().reporting(), Step.READY),
    "its GPU does not answer yet": (coming_up().reporting(gpus=0), WAIT),
    "stopped, and nobody has asked": (stopped(), WAIT),
    "a start": (stopped().starting(), Step.START),
    "a start needs a fresh listing": (stopped().starting().not_listed_lately(), Step.REFRESH),
    "a start of what is missing": (stopped().starting().missing(1), WAIT),
    "a start waits for a stop": (stopped().starting().stopping(), WAIT),
    "counting down": (running().reporting(stops_in_s=1), WAIT),
    "the countdown has ended": (running().reporting(stops_in_s=0), Step.ASK_DUE_STOP),
    "silence proves nothing": (running().reporting(stops_in_s=0).unreachable(), WAIT),
    "a stop": (running().reporting().stopping(), Step.STOP),
    "a stop with no boot yet": (running().reporting().stopping(boot=None), Step.AIM_STOP),
    "a stop of an earlier boot": (running().reporting().stopping(boot="other"), Step.DROP_STOP),
    "an old stop meets work": (
        running().reporting("busy").stopping(boot=None, asked_ago=600),
        Step.DROP_STOP,
    ),
    "a stop of an unreachable machine": (running().unreachable().stopping(), Step.STOP),
    "a stop just accepted": (running().reporting().stopping(accepted_ago=LAG_S - 1), WAIT),
    "a stop with no effect": (running().reporting().stopping(accepted_ago=LAG_S), Step.STOP),
    "another computer's stop": (running().reporting().stopping().only_watched(), WAIT),
    "only the cloud could start it": (stopped(can_start=False), Step.RETIRE),
    "an adopted VM is never deleted": (stopped(can_start=False).adopted(), WAIT),
    "a move never deletes what runs": (running().reporting().moving(), WAIT),
    "a move deletes the instance": (stopped().moving(), Step.RETIRE),
    "a move, as it may be starting": (stopped().moving().start_called(1), WAIT),
    "a move cleans up before it copies": (
        without_instance().moving().needing_cleanup(),
        Step.CLEAN_UP,
    ),
    "a move copies": (without_instance().moving(), Step.SAVE_DISK),
    "a move launches": (without_instance(copied=True).moving(), Step.LAUNCH),
    "the old disk is not proven": (running().with_old_disk().reporting(), WAIT),
    "the old disk is proven": (
        running().with_old_disk().reporting(has_old_files=True),
        Step.CHECK_DISK,
    ),
    "parking deletes the instance": (stopped().parking(), Step.RETIRE),
    "parking cleans up first": (without_instance().parking().needing_cleanup(), Step.CLEAN_UP),
    "parking copies": (without_instance().parking(), Step.PARK),
    "parked": (without_instance(parked=True), WAIT),
    "a removal": (running().removing().needing_cleanup(), Step.CLEAN_UP),
    "a removal with nothing left": (without_instance().removing(), Step.FORGET),
    "a removal outranks parking": (without_instance().parking().removing(), Step.FORGET),
}


@table(("case", "expected"), STEPS)
def test_the_next_step(case, expected):
    step = next_step(case.machine, case.observed, NOW)
    assert (WAIT if isinstance(step, Wait) else step) is expected


WAITS = {
    "for the next listing": (stopped(), 60),
    "for the next round": (new().starting(next_round_in=30), 30),
    "for the request's end, if that is sooner": (new().starting(expires_in=9, next_round_in=30), 9),
    "for a back-off": (new().starting().backing_off(Step.LAUNCH, 5), 5),
    "for a guard before a stop": (running().reporting().unreachable().stopping(asked_ago=600), 30),
}


@table(("case", "seconds"), WAITS)
def test_how_long_it_waits(case, seconds):
    assert next_step(case.machine, case.observed, NOW) == Wait(NOW + seconds)


@pytest.mark.parametrize(("reports", "deadline_s"), [(False, 15 * 60), (True, 5 * 60)])
def test_a_boot_fails_at_its_deadline(reports, deadline_s):
    case = coming_up().reporting(gpus=0) if reports else coming_up()
    case.backing_off(Step.REFRESH, 3600)
    assert next_step(case.machine, case.observed, NOW) == Wait(NOW + deadline_s)
    assert next_step(case.machine, case.observed, NOW + deadline_s) is Step.FAIL_BOOT


UP, DOWN = instance("running"), instance("stopped")
PREEMPTED = instance("stopped", cause="preempted")
WHOLE = {"instance", "disk"}
DISK_KEPT = {"disk", "cleanup"}
NEVER_BOOTED = {"cleanup", "disk written off"}
# The machine and the listing; then its state, the kinds of the notes, and `Case.facts`.
LISTINGS = {
    "a launch in doubt is absent": (in_doubt(), [], "launching", [], set()),
    "another launch is not it": (in_doubt(), [instance("running", "x")], "launching", [], set()),
    "a launch in doubt is found": (in_doubt(), [UP], "launching", ["launched"], WHOLE),
    "it is found during a removal": (
        *(new().launch_in_doubt().removing(), [UP]),
        *("removing", ["launched"], WHOLE | {"cleanup"}),
    ),
    "a written-off launch shows up": (
        *(running().written_off("x"), [UP, instance("running", "x")]),
        *("running", [], WHOLE | {"cleanup"}),
    ),
    "no disk counts before a boot": (
        *(booting(), [instance("starting")]),
        *("launching", [], {"instance"}),
    ),
    "the cloud ends a launch": (
        *(booting(), [instance("gone")]),
        *("launching", ["refused"], NEVER_BOOTED),
    ),
    "a person ends a launch": (
        *(booting(), [instance("gone", cause="api")]),
        *("failed", ["failed"], NEVER_BOOTED | {"failure"}),
    ),
    "missing, within the lag": (running().missing(5 * LAG_S - 1), [], "running", [], WHOLE),
    "missing for long": (
        *(running().missing(5 * LAG_S), []),
        *("stopped", ["stopped", "disk"], DISK_KEPT),
    ),
    "missing, but it reports": (running().missing(3600).reporting(), [], "running", [], WHOLE),
    "missing, across a sleep": (running().missing(3600).just_awake(), [], "running", [], WHOLE),
    "missing, as gpud deleted it": (
        *(stopped().instance_being_deleted(), []),
        *("stopped", ["disk"], DISK_KEPT),
    ),
    "a stop is confirmed": (running().stopping(), [DOWN], "stopped", ["stopped"], WHOLE),
    "a stop is not confirmed": (running().stopping(), [UP], "stopping", [], WHOLE),
    "a stop is told once": (stopped(), [DOWN], "stopped", [], WHOLE),
    "an outside stop of work stands": (
        *(running().reporting("busy"), [instance("stopped", cause="api")]),
        *("stopped", ["stopped"], WHOLE),
    ),
    "a stop spends the request": (coming_up(), [DOWN], "stopped", ["stopped"], WHOLE | {"failure"}),
    "an outside start": (stopped(), [UP], "running", ["started"], WHOLE),
    "a start is not listed yet": (
        stopped().start_called(LAG_S - 1),
        [DOWN],
        "launching",
        [],
        WHOLE,
    ),
    "a start had no effect": (stopped().start_called(LAG_S), [DOWN], "stopped", [], WHOLE),
    "a start finds no room": (
        *(having("starting").starting(accepted=True), [instance("stopped", cause="no_capacity")]),
        *("launching", ["refused"], WHOLE),
    ),
    "it runs, so it is not parked": (
        *(stopped().parking(), [UP]),
        *("running", ["failed"], WHOLE | {"failure"}),
    ),
    "it runs, so it is not moved": (
        *(stopped().moving(), [UP]),
        *("running", ["failed"], WHOLE | {"failure"}),
    ),
}


@table(("case", "listed", "state", "kinds", "facts"), LISTINGS)
def test_what_a_listing_changes(case, listed, state, kinds, facts):
    events = apply_listing(case.machine, listed, None, case.observed, NOW)
    assert (case.state, [event.kind for event in events], case.facts) == (state, kinds, facts)


def working():
    return running().reporting("busy")


PREEMPTIONS = {
    "of work": (working(), PREEMPTED, ["preempted", "asked"]),
    "of an idle machine": (running().reporting(), PREEMPTED, ["preempted"]),
    "after two restarts": (working().restarted(2), PREEMPTED, ["preempted", "asked"]),
    "after three restarts": (working().restarted(3), PREEMPTED, ["preempted", "alert"]),
    "of a job's machine": (working().for_a_job(), PREEMPTED, ["preempted"]),
    "known only by its notice": (working().told_of_preemption(), DOWN, ["preempted", "asked"]),
    "before a stop was accepted": (working().stopping(), PREEMPTED, ["preempted"]),
    "after a stop was accepted": (working().stopping(accepted_ago=1), PREEMPTED, ["stopped"]),
}


@table(("case", "found", "kinds"), PREEMPTIONS)
def test_a_preemption(case, found, kinds):
    events = apply_listing(case.machine, [found], None, case.observed, NOW)
    assert [event.kind for event in events] == kinds
    assert case.state == ("launching" if "asked" in kinds else "stopped")
    assert ("preempted" in case.facts) is ("preempted" in kinds)


@pytest.mark.parametrize(("at", "counts"), [(NOW - 600, True), (LONG_AGO - 600, False)])
def test_only_this_boots_stop_record_dates_the_stop(at, counts):
    case = running()
    apply_listing(case.machine, [DOWN], stop_record(at), case.observed, NOW)
    assert ("stop time" in case.facts) is counts


def test_a_halted_instance_is_stopped_through_the_cloud():
    case = running()
    apply_listing(case.machine, [instance("halted")], None, case.observed, NOW)
    assert next_step(case.machine, case.observed, NOW) is Step.STOP


def test_a_new_instances_first_boot_keeps_the_disk_before_it():
    case = without_instance(copied=True, token=OLD_TOKEN).moving().launch_in_doubt()
    apply_listing(case.machine, [UP], None, case.observed, NOW)
    assert case.facts == WHOLE | {"old disk"}


KINDS = ["request", "instance", "image", "snapshot", "disk", "firewall"]
# The machine, where it looks, and the kinds that may go of those that carry its current token.
DELETIONS = {
    "nothing is written off": (running(), HERE, []),
    "another token is written off": (running().written_off(OLD_TOKEN), HERE, []),
    "the token is written off": (running().written_off(TOKEN), HERE, KINDS[:-1]),
    "only its instance is": (without_instance().instance_written_off(TOKEN), HERE, KINDS[:2]),
    "a region that it is not in": (running(), ELSEWHERE, ["firewall"]),
    "it has no instance or disk": (new(), HERE, ["firewall"]),
    "a removal": (running().removing(), HERE, KINDS),
    "an adopted VM": (running().adopted().removing().written_off(TOKEN), HERE, []),
}


@table(("case", "place", "kinds"), DELETIONS)
def test_what_may_be_deleted(case, place, kinds):
    others = [resource(x, **whose) for x in KINDS for whose in ({"owner": "bo"}, {"machine": "m2"})]
    found = leftovers_to_delete(case.machine, place, [*map(resource, KINDS), *others])
    assert found == list(map(resource, kinds))


def test_one_kind_is_deleted_at_a_time():
    order = [*KINDS[:-1], "interface", "address", "network", "firewall", "identity"]
    for at, first in enumerate(order):
        left = [resource(kind, token) for kind in sorted(order[at:]) for token in "ab"]
        assert first_to_go(left) == [resource(first, "a"), resource(first, "b")]
    assert first_to_go([]) == []


EVIDENCE = {
    "it stopped soon after": (stopped(stopped_at=NOW + 299).listed_no_files(), True),
    "it stopped much later": (stopped(stopped_at=NOW + 300).listed_no_files(), False),
    "it stopped long before": (stopped(stopped_at=NOW - 300).listed_no_files(), False),
    "the cloud gives no time": (stopped().listed_no_files(), False),
    "it runs": (running(stopped_at=NOW).listed_no_files(), False),
    "nobody wants it gone": (stopped(stopped_at=NOW), False),
    "it listed nothing": (stopped(stopped_at=NOW).listed_no_files(at=None), False),
    "another instance listed": (stopped(stopped_at=NOW).listed_no_files(generation=2), False),
    "the same stop as before": (stopped(stopped_at=NOW).listed_no_files(stop_seen_at=NOW), True),
    "a second stop": (stopped(stopped_at=NOW + 60).listed_no_files(stop_seen_at=NOW), False),
    "that stop deleted it": (without_instance().listed_no_files(lost_instance=True), True),
    "something else deleted it": (without_instance().listed_no_files(), False),
}


@table(("case", "expected"), EVIDENCE)
def test_whether_it_has_stayed_off_since_it_listed_its_files(case, expected):
    assert is_stop_after_listing(case.machine) is expected


STATES = {
    "nothing was ever made": (new(), "failed"),
    "a job's, with nothing yet": (new().for_a_job(), "waiting"),
    "asked for": (new().starting(), "launching"),
    "between rounds": (new().starting(next_round_in=30), "waiting"),
    "launched in a later round": (running().starting(accepted=True, next_round_in=30), "launching"),
    "in doubt, and called off": (new().launch_in_doubt(), "launching"),
    "started outside gpud": (having("starting"), "launching"),
    "running": (running(), "running"),
    "asked to stop": (running().stopping(), "stopping"),
    "asked to start while it stops": (running().stopping().starting(), "launching"),
    "going down": (having("stopping"), "stopping"),
    "halted, and still billed": (having("halted"), "stopping"),
    "stopped": (stopped(), "stopped"),
    "its instance is being deleted": (having("stopping").instance_being_deleted(), "stopped"),
    "only a disk": (without_instance(), "stopped"),
    "stopping for a move": (running().moving().stopping(), "moving"),
    "parking": (stopped().parking(), "moving"),
    "parked": (without_instance(parked=True), "parked"),
    "being removed": (running().removing(), "removing"),
}


@table(("case", "state"), STATES)
def test_the_state_that_is_shown(case, state):
    assert case.state == state
