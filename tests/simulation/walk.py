"""A seeded random walk of the real daemon and store, through commands and faults.

The promises are checked after every step and at every call that starts or ends a boot. Then the
faults end, and everything must come to rest, start again, and be removed without a trace.
"""

import asyncio
import logging
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from unittest.mock import patch

from gpud.errors import GpudError
from gpud.machines.steps import sync
from tests.simulation.cloud import PRICES
from tests.simulation.lab import HOUR, MINUTE, SETTINGS, Lab
from tests.simulation.mishaps import Mishaps
from tests.simulation.people import People
from tests.simulation.promises import AT_REST, UNDER_WAY, Broken, Promises
from tests.support.memory import MEMORY

STEPS = 50
PAUSES_S = (0, 0.05, 0.15, 0.3, 0.5, 1, 3, 10, 40, 40, 60, 120, 240)
TURNS_PER_S = 60  # of the event loop; more is a spin

# How often each is picked. Every walk has the first group, and about half of the rest.
ALWAYS = {"up": 10, "work": 8, "stop": 4, "rest": 2, "heal": 5, "wait": 3}
COMMANDS = {
    "cancel": 2,
    "rm": 1,
    "move": 5,
    "park": 4,
    "set": 3,
    "schedule": 1,
    "budget": 1,
    "save": 3,
    "build": 1,
    "copy": 2,
    "rm_image": 2,
}
FAULTS = {
    "crash": 4,
    "crash_at_a_call": 4,
    "sleep": 2,
    "away": 2,
    "fill_disk": 2,
    "log_out": 1,
    "fail": 4,
    "lose_reply": 4,
    "delay": 2,
    "fill_zones": 3,
    "change_price": 2,
    "preempt": 3,
    "stop_in_console": 2,
    "start_elsewhere": 3,
    "end_instance": 1,
}


def walk(seed, kind=None):
    """None, or the broken promise with the history that led to it."""
    with (
        tempfile.TemporaryDirectory(dir=MEMORY) as folder,
        closing(Lab(Path(folder))) as lab,
        patch.object(sync, "_transfer", _transfer),
    ):
        walker = (kind or Walker)(lab, Random(seed))
        try:
            with walker.hearing_faults():
                walker.wander()
                walker.end_the_faults()
                walker.converge()
        except AssertionError as error:
            return "\n".join([f"seed {seed}: {error}", *walker.history()])
        finally:
            lab.loop.allow_turns(-1)
    return None


async def _transfer(handle, pairs, problems):
    await asyncio.sleep(20)
    return []


class Walker:
    promises, people = Promises, People

    def __init__(self, lab, random):
        self._lab, self._cloud, self._random = lab, lab.cloud, random
        self._names = ["lab", "lab", "other"][: random.choice([1, 3])]
        most_machines = random.choice([1, 9, 9])
        self._promises = self.promises(lab, most_machines)
        self._people = self.people(lab, self._promises, random)
        self._steps = []
        self._mishaps = Mishaps(lab, self._promises, self._people, random, self._pass)
        self._cloud.copy_s = random.choice([1, 30, 200])
        self._cloud.unlisted_s = random.choice([0, 0, 60])
        self._cloud.stale_s = random.choice([0, 0, 5, 60])
        self._cloud.tells = random.random() < 0.7
        regions = random.choice(["[]", '["west"]'])
        self._settings = f"[defaults]\nmove_regions = {regions}\n[recipes.torch]\npip = ['torch']\n"
        lab.configure(f"{self._settings}[budget]\nmachines = {most_machines}")

    def wander(self):
        random = self._random
        optional = {**COMMANDS, **FAULTS}
        weights = ALWAYS | {key: each for key, each in optional.items() if random.random() < 0.5}
        for action in ["up", *random.choices(list(weights), list(weights.values()), k=STEPS)]:
            self._do(action, random.choice(self._names))
            self._pass(random.choice(PAUSES_S) * random.uniform(1, 1.1))

    def end_the_faults(self):
        self._note("the faults end")
        self._mishaps.heal(None)
        self._cloud.prices = dict(PRICES)
        self._lab.home.config.write_text(SETTINGS + self._settings)
        self._promises.most_machines = 9

    def converge(self):
        lab, promises = self._lab, self._promises
        self._pass(2 * MINUTE)
        for view in lab.views():
            keys = {"idle": "3m", "start_at": "off", "save_every": "off", "park_after": "off"}
            promises.wishes[view["id"]].budget = None
            lab.run(lab.daemon.policies.set_policy({}, view["name"], keys | {"budget": "off"}))
        self._until(self._is_at_rest, "it does not come to rest")
        self._check_what_is_kept()
        promises.check_ledger(lab.run(lab.daemon.costs.cost(days=99))["total"]["hours"])

        for view in lab.views():
            if promises.wishes[view["id"]].files:
                self._resume(view["name"], view["id"])
        self._remove_everything()

    def _remove_everything(self):
        lab, promises = self._lab, self._promises
        for view in lab.views():
            if view["state"] != "removing":
                lab.run(lab.daemon.policies.set_policy({}, view["name"], {"pull": "off"}))
            lab.run(self._people.rm(view["name"]))
        promises.images.clear()
        for name in {each["name"] for each in lab.images() if each["state"] != "removing"}:
            lab.run(lab.daemon.images.remove_image(name))
        self._check_removal()

    def _check_removal(self):
        lab, promises = self._lab, self._promises
        self._until(lambda: not (lab.views() or lab.images()), "a removal does not end")
        is_told = any("may keep a firewall rule" in each for each in lab.messages("disk"))
        if left := {each.kind for each in promises.ours()} - ({"firewall"} if is_told else set()):
            raise Broken(f"removal left {left}")

    def history(self):
        store = self._lab.daemon.services.store if self._lab.daemon else None
        events = store.events(None, 1000) if store else []
        said = [(each["at"], f"    {each['machine']}: {each['message']}") for each in events]
        began_at = self._steps[0][0]
        return [f"{at - began_at:9.2f} {text}" for at, text in sorted(self._steps + said)]

    @contextmanager
    def hearing_faults(self):
        """The daemon outlives its own faults, and the fake cloud's objections, by logging them."""

        def note(error, message):
            if not isinstance(error, sqlite3.OperationalError | GpudError):
                self._promises.faults.append(f"{message}: {error!r}")

        def hear(record):
            self._promises.hear_text(record.getMessage())
            errors = [each for each in record.args if isinstance(each, Exception)]
            for error in [record.exc_info[1]] if record.exc_info else errors:
                note(error, record.getMessage())

        handler, log = logging.Handler(), logging.getLogger("gpud")
        handler.emit = hear
        self._lab.loop.set_exception_handler(
            lambda _, context: note(context.get("exception"), context["message"])
        )
        with patch.multiple(log, handlers=[handler], propagate=False):
            yield

    def _do(self, action, name):
        view = self._lab.view(name)
        vm = view and self._promises.vm_of(view["id"])
        shown = f"{self._lab.state(name)}, its VM {vm.state if vm else 'absent'}"
        self._note(f"{action} {name} ({shown})")
        if command := getattr(self._people, action, None):
            self._lab.loop.create_task(self._command(command(name)))  # so that commands race
        else:
            getattr(self._mishaps, action)(vm)
        if action in ("fail", "fill_zones", "log_out"):
            failing = {method: type(each).__name__ for method, each in self._cloud.failing.items()}
            self._note(f"failing: {failing}; full: {sorted(self._cloud.full)}")

    async def _command(self, command):
        try:
            await command
        except (GpudError, sqlite3.OperationalError) as error:
            self._note(f"refused: {error}")
        except Exception as error:
            self._promises.faults.append(f"a command crashed: {error!r}")

    def _note(self, text):
        self._steps.append((self._cloud.clock(), text))

    def _pass(self, seconds):
        lab = self._lab
        is_removing = any(view["state"] == "removing" for view in lab.views())
        if self._cloud.failing or self._mishaps.is_disk_full or is_removing:
            self._promises.blind_s += seconds
        lab.loop.allow_turns(2000 + int(seconds * TURNS_PER_S))
        lab.wait(seconds)
        lab.loop.allow_turns(-1)
        self._promises.check()

    def _until(self, holds, fault, within_s=3 * HOUR):
        for _ in range(within_s // MINUTE):
            if holds():
                return
            self._pass(MINUTE)
        raise Broken(f"{fault}: {[(each['state'], each['reason']) for each in self._lab.views()]}")

    def _is_at_rest(self):
        for vm in self._cloud.live:
            self._mishaps.rest(vm)
        machines = [each.machine for each in self._lab.daemon.reconciler.everything()]
        return (
            all(vm.state == "stopped" for vm in self._cloud.live)
            and all(self._cloud.clock() > vm.changed_at + 3 * MINUTE for vm in self._cloud.vms)
            and all(view["state"] in AT_REST for view in self._lab.views())
            and not any(machine.cleanup.places or machine.purpose.builds for machine in machines)
            and all(
                view["state"] in ("ready", "failed") and not (view["copying"] or view["deleting"])
                for view in self._lab.images()
            )
        )

    def _check_what_is_kept(self):
        """Each disk and image in the cloud is in the price that is shown."""
        ours, fees = self._promises.ours(), self._cloud.traits.fees
        monthly = {"disk": fees.disk_gb_month, "image": fees.snapshot_gb_month}
        shown = {view["id"]: view["stopped_per_month"] for view in self._lab.views()}
        shown |= {view["id"]: view["cost_per_month"] for view in self._lab.images()}
        for holder, dollars in shown.items():
            kept = [
                each for each in ours if each.tags.machine_id == holder and each.kind in monthly
            ]
            true = sum(monthly[each.kind] * self._cloud.sizes[each.id] for each in kept)
            if true > dollars + 0.01:
                raise Broken(f"${true:.2f} a month is billed, and ${dollars:.2f} is shown")

    def _resume(self, name, machine_id):
        self._note(f"up {name}, for the last time")
        self._promises.wishes[machine_id].limit = 100
        self._promises.allow_start(machine_id)
        try:
            self._lab.ask_up(name, filters={"max_price": 100})
        except GpudError as error:
            raise Broken(f"it cannot be brought up: {error}") from None
        self._until(lambda: self._lab.state(name) not in UNDER_WAY, "it does not come up")
        if (view := self._lab.view(name))["failure"] or view["state"] != "running":
            raise Broken(f"it cannot be brought up: {view['failure']}")
