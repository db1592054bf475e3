"""Brings a job's machines up, all or none, and brings them back after a preemption."""

from gpud.errors import GpudError
from gpud.jobs.active_job import ActiveJob
from gpud.jobs.choices import Choices, accounts_of, find_choices
from gpud.jobs.model import Node
from gpud.machines import intents
from gpud.machines.disposal import ask_disposal
from gpud.machines.handle import MachineHandle
from gpud.machines.managed import make_machine, readiness_of
from gpud.machines.model import Event
from gpud.policy import stop_reasons
from gpud.util.durations import format_duration
from pricing.placement import Decision, Outcome, place, remember

RESTART_PATIENCE_S = 24 * 3600
MOST_UNWATCHED_STOPS = 3
ROUNDS_SKIPPED = 15
WATCHED_S = 3 * 60


class Stuck(GpudError):
    """The job's machines will not come up."""


class Stopped(Stuck):
    """A person or a limit has stopped the job's machine."""


class Placement:
    def __init__(self, active_job: ActiveJob) -> None:
        self._active = active_job
        self._job = active_job.job
        self._services = active_job.services
        self._tried: set[tuple[str, ...]] = set()  # This is cleared after each round of offers.
        self._next_round_at = 0.0  # This is in uptime, which no correction of the clock moves.
        self._refusal = "No offer matches within its price limit and quota."
        self._move_cost = 0.0
        self._has_wasted_boots = False  # Part of a group booted in this round, and the rest failed.

    async def is_ready(self) -> bool:
        """Takes one step towards having every machine ready, and returns True once they all are."""
        job, machines = self._job, self._active.machines()
        if len(machines) < len(job.nodes):
            raise Stuck("its machine was removed")
        states = [readiness_of(each) for each in machines]
        for handle, state in zip(machines, states, strict=True):
            failure, was_ready = handle.machine.status.failure, handle.machine.status.was_ready
            # A new disk would hold nothing of the job, which may have ended long ago.
            was_used = job.run.has_files or (was_ready and not job.on)
            if failure and failure.kind == "no_disk" and was_used:
                raise Stuck(failure.cause)
            is_up = state in ("ready", "unreachable")
            if job.placing.trying is not None and is_up and failure:
                raise Stuck(failure.cause)
        if len(machines) == job.spec.node_count and set(states) == {"ready"}:
            self._note_ready()
            return True
        resting = [each for each in machines if readiness_of(each) == "at rest"]
        if job.placing.is_stopped and (resting or not machines):
            raise Stopped("you stopped its machine")
        if len(machines) == job.spec.node_count and not resting:
            self._active.set_reason("")
        elif job.placing.wanting_since is None:
            if unseen := next(filter(self._hides_end, resting), None):
                self._await_person(unseen)
                return False
            self._check_stops(resting)
            job.placing.wanting_since, self._next_round_at = self._services.clock(), 0
            self._active.commit()
            self._active.wake_up.set()
        elif job.placing.trying is not None:
            self._follow_request(machines, resting, job.placing.trying)
        elif "changing" not in states and not self._is_dropping():
            await self._try_next(machines)
        return False

    async def should_leave(self) -> bool:
        """Whether the deadline is better served by leaving the offer that the job runs on."""
        job, now = self._job, self._services.clock.uptime()
        if job.deadline is None or now < self._next_round_at:
            return False
        machine = self._active.machines()[0].machine
        assert machine.offer
        count = job.spec.node_count
        choices = await find_choices(self._services, machine, job.spec.accounts, count)
        self._next_round_at = now + choices.round_s
        decision = self._decide(choices, current := machine.offer.label)
        if decision.keys[:1] == (current,) or not choices.offers:
            return False
        self._active.log_event(f"leaves {machine.offer.zone}: {decision.reason}")
        return True

    def give_up_offer(self) -> None:
        """Stops the job's machines before the next try, or drops a group's unused ones."""
        job = self._job
        machines = self._active.machines()
        if not job.run.has_files and job.spec.node_count > 1:
            for handle in machines:
                ask_disposal(handle)
            job.placing.dropped, job.nodes = job.placing.dropped + job.nodes, []
        else:
            for handle in machines:
                if readiness_of(handle) != "at rest":
                    intents.ask_stop(handle, stop_reasons.FAILOVER)
        job.placing.wanting_since = job.placing.wanting_since or self._services.clock()
        self._next_round_at = 0
        self._active.commit()

    def _is_dropping(self) -> bool:
        """Whether a dropped machine is still going. One that had to be kept does not count."""
        found = filter(None, map(self._active.job_services.find, self._job.placing.dropped))
        return any(each.machine.disposal or readiness_of(each) != "at rest" for each in found)

    def _note_ready(self) -> None:
        job = self._job
        if job.placing.trying:
            self._remember(job.placing.trying[0], "started")
        job.placing.wanting_since = job.placing.trying = None
        job.placing.is_stopped = job.placing.awaits_person = False
        self._tried.clear()
        self._active.commit()

    def _was_watched(self, handle: MachineHandle) -> bool:
        return handle.machine.status.since - self._active.reported_at < WATCHED_S

    def _hides_end(self, handle: MachineHandle) -> bool:
        """Whether a stop made outside gpud may hide that the job has already ended."""
        job, machine = self._job, handle.machine
        is_open = job.template is not None and job.run.was_sent and job.outcome is None
        is_unseen = job.placing.awaits_person or not self._was_watched(handle)
        return is_open and is_unseen and machine.was_stopped_for("outside")

    def _await_person(self, handle: MachineHandle) -> None:
        job, name = self._job, handle.machine.name
        why = (
            f"{name} was stopped outside gpud, so how the job ended is not known. "
            f"`gpud up {name}` finds out, and `gpud cancel {job.id}` gives up"
        )
        self._active.set_reason(why)
        if not job.placing.awaits_person:
            job.placing.awaits_person = job.placing.is_only_looking = True
            self._active.commit(Event("alert", f"job {job.id}: {why}"))

    def _check_stops(self, resting: list[MachineHandle]) -> None:
        """Raises if a person or a limit stopped a machine. Other stops allow a restart."""
        job = self._job
        for handle in resting:
            machine = handle.machine
            reason = machine.status.stop_reason or "no cause is known"
            was_asked = machine.instance is not None and machine.instance.cause == "api"
            was_seen = was_asked or self._was_watched(handle)
            if machine.was_preempted and machine.offer:
                job.placing.looks, job.placing.is_only_looking = 0, False
                self._remember(machine.offer.label, "preempted")
                self._active.log_event(f"lost {machine.name} to a preemption")
            elif machine.was_stopped_for("failover"):
                continue
            elif machine.was_stopped_for("idle", "powered_off") or not was_seen:
                job.placing.looks += 1
                job.placing.is_only_looking = job.run.was_sent
                if job.placing.looks > MOST_UNWATCHED_STOPS * job.spec.node_count:
                    raise Stuck(f"{machine.name} keeps stopping: {reason}")
            else:
                raise Stopped(f"{machine.name} was stopped: {reason}")

    def _follow_request(
        self, machines: list[MachineHandle], resting: list[MachineHandle], only: tuple[str, ...]
    ) -> None:
        job = self._job
        failure = next(filter(None, (each.machine.status.failure for each in resting)), None)
        if failure is None:  # The machine came up, and went down again before the rest were ready.
            self._check_stops([each for each in resting if each.machine.disk])
            self._request_machines(machines, only)
            return
        waits_already = failure.kind == "no_capacity" and (job.spec.wait_s or job.run.has_files)
        self._refusal = failure.cause if waits_already else str(failure)
        self._tried.add(only)
        self._has_wasted_boots |= any(each.machine.may_be_billing for each in machines)
        if only:
            self._remember(only[0], "refused")
        job.placing.trying = None
        self.give_up_offer()
        self._active.wake_up.set()

    async def _try_next(self, machines: list[MachineHandle]) -> None:
        job = self._job
        if self._services.clock.uptime() < self._next_round_at:
            return
        machine = machines[0].machine if machines else job.template
        assert machine and job.placing.wanting_since is not None
        is_timed = job.deadline is not None and not job.placing.is_only_looking
        is_pinned = job.outcome is None and (job.spec.node_count > 1 or is_timed)
        current = machine.offer.label if machine.offer else None
        count = job.spec.node_count if is_pinned else None
        choices = await find_choices(self._services, machine, job.spec.accounts, count)
        if job.is_cancelled or job.placing.is_stopped or self._active.machines() != machines:
            return
        labels, why = [each.label for each in choices.offers], "waiting for room"
        turns: list[tuple[str, ...]]
        if is_pinned and is_timed:
            decision = self._decide(choices, None)
            turns, why = [(key,) for key in decision.keys], decision.reason
            self._tried.clear()  # The deadline's own memory decides which offer is next.
        elif is_pinned:
            turns = [(each,) for each in sorted(labels, key=lambda label: label != current)]
        elif self._tried:
            turns = []  # One request has already tried every offer.
        elif current and machine.disk and machine.purpose.made_for:
            turns = [(current, *labels)]
        else:
            turns = [()]
        if (only := next((each for each in turns if each not in self._tried), None)) is None:
            self._end_round(machines, choices, why)
            return
        is_up = [each.machine for each in machines if readiness_of(each) != "at rest"]
        if is_pinned and any(each.offer and each.offer.label not in only for each in is_up):
            self.give_up_offer()
            return
        offer = next((each for each in choices.offers if (each.label,) == only), None)
        self._move_cost = ((offer and choices.boot_source.copy_cost(offer.region)) or (0, 0))[0]
        self._request_machines(machines, only)

    def _end_round(self, machines: list[MachineHandle], choices: Choices, why: str) -> None:
        job, now = self._job, self._services.clock()
        assert job.placing.wanting_since is not None
        # The clock may have been corrected.
        job.placing.wanting_since = min(job.placing.wanting_since, now)
        patience_s = RESTART_PATIENCE_S if job.run.has_files else job.spec.wait_s
        ends_at = job.placing.wanting_since + patience_s
        if job.deadline:
            ends_at = max(job.placing.wanting_since, job.deadline.at) + RESTART_PATIENCE_S
        if now >= ends_at:
            raise Stuck(self._refusal)
        if any(readiness_of(each) != "at rest" for each in machines):
            self.give_up_offer()
        self._tried.clear()
        rounds = ROUNDS_SKIPPED if self._has_wasted_boots and not job.deadline else 1
        self._has_wasted_boots = False
        self._next_round_at = self._services.clock.uptime() + rounds * choices.round_s
        left = f", for up to {format_duration(ends_at - now)} more" * (job.deadline is None)
        self._active.set_reason(why + left)

    def _request_machines(self, machines: list[MachineHandle], only: tuple[str, ...]) -> None:
        job = self._job
        for rank in range(len(machines), job.spec.node_count):
            assert job.template
            is_group = job.spec.node_count > 1
            name = f"job-{job.id}" + f"-node{rank}" * is_group
            reconciler, group = self._active.job_services.reconciler, job.key if is_group else None
            machines.append(new := make_machine(reconciler, job.template, name, job.title, group))
            job.nodes.append(Node(new.machine.id, new.machine.name))
            self._active.commit()
        for handle in machines:
            if readiness_of(handle) == "at rest":
                accounts = accounts_of(handle.machine, job.spec.accounts)
                intents.ask_up_on(handle, accounts, only, f"job {job.id} asks for it")
        job.placing.trying = only
        self._active.commit()
        self._active.set_reason("")

    def _decide(self, choices: Choices, current: str | None) -> Decision:
        job = self._job
        assert job.deadline
        situation = choices.situation(job.deadline, job.run.ran_s, current, self._services.clock())
        return place(situation, job.deadline.memory)

    def _remember(self, label: str, event: Outcome) -> None:
        """Tells the deadline what happened. A copy is paid for even if its region refuses."""
        if deadline := self._job.deadline:
            paid, self._move_cost = self._move_cost, 0
            deadline.memory = remember(deadline.memory, self._services.clock(), label, event, paid)
