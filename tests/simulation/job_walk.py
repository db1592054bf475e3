"""The same walk through faults, with jobs and a pool in place of a person's own machines."""

from collections import Counter

from gpud.jobs.views import job_view
from tests.simulation.cloud import PRICES
from tests.simulation.lab import DAY, MINUTE
from tests.simulation.people import People
from tests.simulation.promises import LOGIN, SECRET, Broken, Promises
from tests.simulation.walk import FAULTS, PAUSES_S, Walker

STEPS = 30
POOL_MAX = 2
FILE_SIZES = (0, 0, 1000, 1000, 1000, 2 * 10**9)
ALWAYS = {"submit": 5, "heal": 5, "wait": 5, "preempt": 4}
COMMANDS = {"cancel_job": 2, "stop": 1, "rm": 1}
PLACES = ({}, {}, {"pool": "sweep"}, {"pool": "sweep"}, {"nodes": 2}, {"on": "lab"})
TERMS = ({}, {"output": "out"}, {"output": "out"}, {"rm": True}, {"wait": "30m", "output": "out"})


class JobPromises(Promises):
    def __init__(self, lab, most_machines):
        super().__init__(lab, most_machines)
        self.jobs = {}  # by id: its options, and the price that was agreed to
        self.dearest = 0

    def check(self):
        lab = self._lab
        self.check_secrets()
        shown = {view["id"] for view in lab.views()}
        owners = {each.tags.machine_id for each in self.ours() if each.kind != "firewall"}
        self.require(owners <= shown, "something bills that gpud does not show")
        self.require("bob" in self._cloud.things, "another's disk was deleted")
        in_pool = [vm for vm in self._cloud.live if vm.spec.tags.machine_name.startswith("sweep")]
        self.require(len(in_pool) <= POOL_MAX, "the pool is above its max")
        for number, count in Counter(lab.runner.finished).items():
            if (nodes := self.jobs.get(number, {}).get("nodes", 1)) == 1:
                self.require(count == nodes, "a job ran to its end twice")
        self.check_written()
        if self.faults:
            raise Broken(self.faults[0])

    def check_files(self):
        files = [each for each in self._lab.home.folder.rglob("*") if each.is_file()]
        told = repr([vm.spec for vm in self._cloud.vms] + list(self._cloud.things.values()))
        if SECRET in told or any(SECRET.encode() in each.read_bytes() for each in files):
            raise Broken("a secret is kept")

    def check_written(self):
        files, runs = self._lab.runner.files, self._lab.runner.runs
        discarding = {x.partition("/")[0] for x, run in runs.items() if self._has_rm(run)}
        for name, file in files.written.items():
            is_discarded = file.job in discarding and not file.is_output
            if not (is_discarded or self.wishes[file.machine].is_removed):
                self.require(files.exists(name), f"work is lost: nothing holds {name}")

    def _has_rm(self, run):
        return self.jobs.get(run.order.number, {}).get("rm")

    def _judge_boot(self, vm, is_launch):
        offer, name = vm.spec.offer, vm.spec.tags.machine_name
        options = self.jobs.get(int(name.split("-")[1])) if name.startswith("job-") else None
        limit = 1.25 * (options["price"] if options else self.dearest)
        self.require(not is_launch or offer.price_per_hour <= limit + 1e-9, "above its limit")
        is_allowed = offer.market == "spot" or "deadline" in (options or {})
        self.require(is_allowed, "it became on-demand unasked")

    def _judge_stop(self, vm):
        """Its job is checked by what it ends as."""


class JobPeople(People):
    async def submit(self, _):
        random, daemon = self._random, self._lab.daemon
        seconds = random.choice([20, 200, 900])
        options = {**random.choice(PLACES), **random.choice(TERMS), "env": {"TOKEN": SECRET}}
        if not options.keys() & {"on", "pool"} and random.random() < 0.25:
            options |= {"deadline": random.choice(["1h", "3h"]), "takes": "45m"}
        options["command"] = ["work", str(seconds), *["3"] * (random.random() < 0.2)]
        options["folder"] = str(self._lab.project)
        self.adjust(options)
        price = (await daemon.jobs.plan_job(LOGIN, options))["price"]
        if options.keys() & {"on", "pool"}:
            self._promises.dearest = max(self._promises.dearest, price)
        job = await daemon.jobs.submit(LOGIN, options, price)
        self._promises.jobs[job["id"]] = {**options, "price": price}

    def adjust(self, options):
        """Another walk may add to a job's options."""

    async def cancel_job(self, _):
        if self._promises.jobs:
            await self._lab.daemon.jobs.cancel_job(self._random.choice(list(self._promises.jobs)))


class JobWalker(Walker):
    promises, people = JobPromises, JobPeople

    def wander(self):
        lab, random = self._lab, self._random
        self._note("a machine and a pool are made")
        lab.runner.other_bytes = lambda: random.choice(FILE_SIZES)
        self._promises.dearest = max(PRICES.values())
        lab.create_pool(max=POOL_MAX, idle=random.choice(["0", "2m"]))
        lab.up(idle="3m")
        optional = {**COMMANDS, **FAULTS}
        weights = {key: each for key, each in optional.items() if random.random() < 0.5} | ALWAYS
        weights.pop("away", None)
        for action in ["submit", *random.choices(list(weights), list(weights.values()), k=STEPS)]:
            self._do(action, random.choice([view["name"] for view in lab.views()] or ["lab"]))
            self._pass(random.choice(PAUSES_S) * random.uniform(1, 1.1))

    def converge(self):
        lab, promises = self._lab, self._promises
        self._pass(5 * MINUTE)
        self._until(self._are_jobs_over, "a job does not end", 2 * DAY)
        self._until(self._is_at_rest, "it does not come to rest")
        self._check_what_is_kept()
        promises.check_files()
        for id, options in promises.jobs.items():
            job = job_view(
                lab.daemon.job_scheduler.job_services.tables.get(id), lab.daemon.job_scheduler
            )
            if job["state"] == "succeeded":
                is_true = id in lab.runner.finished and len(options["command"]) == 2
                promises.require(is_true, "a job is shown as succeeded, and did not")
            promises.require(job["reason"], "a job does not say how it ended")
        for view in lab.views():
            lab.run(self._people.rm(view["name"]))
        self._pass(MINUTE)
        self._check_removal()

    def _are_jobs_over(self):
        jobs = self._lab.daemon.job_scheduler.jobs
        for each in [each for each in jobs.values() if each.job.placing.awaits_person]:
            self._lab.run(self._lab.daemon.jobs.cancel_job(each.job.id))
        return not jobs
