"""A database that version 0.2.0 left with every kind of operation unfinished.

That version's daemon wrote it on the fake cloud, with each machine held in the state that it is
named for. The views beside it are that daemon's own replies on opening it again. Never rewrite
these files: a change to a record needs a migration. Nothing here reads a record's fields.
"""

import json
import logging
from contextlib import closing

import pytest

from tests.simulation.lab import MINUTE
from tests.store.reopened import RELEASED, Reopened, call

DUMP = (RELEASED / "0.2.0-in-flight.sql").read_text()
SURROUNDINGS = json.loads((RELEASED / "0.2.0-in-flight.surroundings.json").read_text())
VIEWS = json.loads((RELEASED / "0.2.0-in-flight.views.json").read_text())

RUNNING = ["disk", "firewall", "instance", "request"]
PARKED = ["firewall", "image", "snapshot", "snapshot"]
# By machine: the state and the region that it ends in, and all that the cloud then has of it.
ENDINGS = {
    "removing": (None, None, []),
    "removing-parking": (None, None, []),
    "parking": ("parked", "east", PARKED),
    "park-copied": ("parked", "east", PARKED),
    "park-owing": ("parked", "east", PARKED),
    "parked": ("parked", "east", PARKED),
    "move-copying": ("running", "west", RUNNING),
    "move-booted": ("running", "west", RUNNING),
    "in-doubt": ("running", "east", RUNNING),
    "never-sent": ("running", "east", RUNNING),
    "waiting": ("running", "east", RUNNING),
    "starting": ("running", "east", RUNNING),
    "stop-unconfirmed": ("stopped", "east", RUNNING),
    "farewell": ("stopped", "east", RUNNING),
    "noticed": ("stopped", "east", RUNNING),
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    with closing(Reopened(tmp_path_factory.mktemp("home"), DUMP, SURROUNDINGS)) as lab:
        views = {method: call(lab, method) for method in ("status", "jobs", "pools", "images")}
        names = [each["name"] for each in views["status"]]
        return views | {"why": [{"name": name} | call(lab, "why", name=name) for name in names]}


@pytest.mark.parametrize("method", VIEWS)
def test_it_shows_what_the_release_showed(shown, method):
    assert len(shown[method]) == len(VIEWS[method])
    for now, then in zip(shown[method], VIEWS[method], strict=True):
        assert {key: now[key] for key in then} == then  # Later versions may add fields.


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    faults = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = faults.append
    logging.root.addHandler(handler)
    with closing(Reopened(tmp_path_factory.mktemp("home"), DUMP, SURROUNDINGS, ENDINGS)) as lab:
        lab.cloud.tells = False  # A stop's reason can then come only from the database.
        lab.wait(8 * MINUTE)
        logging.root.removeHandler(handler)
        assert not faults, faults[0].exc_text
        yield lab.cloud, {each["name"]: each for each in call(lab, "status")}


def instances_of(vms, name):
    return [vm for vm in vms if vm.spec.tags.machine_name == name]


@pytest.mark.parametrize("name", ENDINGS)
def test_an_unfinished_operation_is_carried_through(resumed, name):
    cloud, views = resumed
    kinds = [each.kind for each in cloud.things.values() if each.tags.machine_name == name]
    kinds += ["instance"] * len(instances_of(cloud.live, name))
    view = views.get(name, {})
    assert (view.get("state"), view.get("region"), sorted(kinds)) == ENDINGS[name]


@pytest.mark.parametrize("name", ["in-doubt", "never-sent", "starting", "move-booted"])
def test_no_machine_gets_a_second_instance(resumed, name):
    assert len(instances_of(resumed[0].vms, name)) == 1


@pytest.mark.parametrize("name", ["move-copying", "move-booted"])
def test_a_moved_machine_has_the_files_of_its_old_disk(resumed, name):
    cloud, _ = resumed
    (vm,) = instances_of(cloud.live, name)
    assert cloud.contents[vm.disk] - {vm.spec.tags.token}


def test_a_stop_is_explained_by_what_was_stored(resumed):
    _, views = resumed
    assert views["stop-unconfirmed"]["reason"] == "you asked for it"
    assert views["farewell"]["reason"] == "idle for 30 minutes: nobody has used it"
    assert views["noticed"]["reason"] == "the cloud preempted it"
