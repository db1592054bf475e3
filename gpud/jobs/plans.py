"""Says what a job or a pool would launch and cost, for a person to accept. It starts nothing."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from gpud import api
from gpud.clouds.errors import CloudError
from gpud.errors import GpudError
from gpud.jobs.choices import OTHER_REGIONS, Choices, find_choices
from gpud.jobs.model import Job
from gpud.jobs.pools import ActivePool
from gpud.machines import planning
from gpud.machines.boot_source import boot_source_of, query_for
from gpud.machines.managed import job_keys, set_keys
from gpud.machines.model import Launch, Machine, price_ceiling
from gpud.machines.reconciler import Reconciler
from gpud.machines.up_request import draft_up
from gpud.machines.views import plan_view
from gpud.offers.advice import best_behind_quota
from gpud.settings.policies import parse_limit
from gpud.util.durations import format_duration
from gpud.util.wording import describe_plan, dollars, hourly
from pricing.placement import worst_cost


class Template(Struct, frozen=True):
    machine: Machine
    accounts: dict[str, str]
    notes: list[str]


def about_preemptions(machine: Machine, choices: Choices) -> list[str]:
    asked = machine.spec.requirements
    line = "  If preempted, a job starts again from its disk where there is room."
    if len(asked.regions) != 1 or {each.region for each in choices.offers} != set(asked.regions):
        most = dollars(choices.copy_cost)
        line += f" It may try {OTHER_REGIONS} other regions, at up to {most} a copy."
    return [] if asked.market == "on-demand" else [line]


def job_plan(plan: api.Plan, lines: list[str], spends: bool) -> api.JobPlan:
    return {
        "lines": lines,
        "offer": plan["offer"],
        "price": plan["offer"]["price_per_hour"],
        "ceiling_per_hour": plan["ceiling_per_hour"],
        "most_cost": None,
        "spends": spends,
    }


class Planner:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._services = reconciler.services

    async def template(
        self, login: Mapping[str, str], options: api.JobOptions | api.PoolOptions, is_group: bool
    ) -> Template:
        services, shared = self._services, api.MachineOptions.__annotations__
        given = cast(api.UpOptions, {key: value for key, value in options.items() if key in shared})
        request = draft_up(self._reconciler, f"job-{secrets.token_hex(8)}", given)
        accounts, notes = await planning.open_accounts(services, request.query.clouds, login)
        # A group's nodes wait for each other between attempts, and so keep the usual waits.
        keys = {"start_at": "off"} if is_group else job_keys(services)
        set_keys(services, request.draft, {**request.draft.spec.own_policy, **keys})
        return Template(request.draft, accounts, notes)

    async def launch(self, template: Template, title: str) -> api.Plan:
        services, machine = self._services, template.machine
        boot_source = boot_source_of(services, machine)
        query = query_for(services, machine, boot_source, template.accounts)
        proposal = await planning.propose_launch(services, query, boot_source, template.accounts)
        if machine.spec.requirements.max_price is None:
            # Otherwise, zones that were full a minute ago would make a script accept any price.
            _, best = best_behind_quota(services.market, query)
            price = proposal.offer.price_per_hour
            if best and price > price_ceiling(query.requirements, best.offer.price_per_hour):
                proposal = replace(proposal, offer=best.offer, notes=[])
        if objection := services.budget_objection(machine, proposal.offer):
            raise GpudError(objection)
        return plan_view(services, replace(machine, name=title), query, proposal, template.notes)

    async def growth(self, active_pool: ActivePool) -> api.Plan:
        """A pool that has a machine takes jobs, even if a quota or a budget forbids another."""
        services, pool = self._services, active_pool.pool
        title = f"If none is free in {pool.title}, and it is below its --max, a machine"
        placed = (each.machine for each in active_pool.machines() if each.machine.current_offer)
        if (machine := next(placed, None)) is None or (offer := machine.current_offer) is None:
            for name, account in pool.accounts.items():
                with suppress(CloudError):
                    await services.market.book.load(await services.accounts.of(name, account))
            plan = await self.launch(Template(pool.template, pool.accounts, []), title)
            if (price := plan["offer"]["price_per_hour"]) > pool.template.ceiling:
                raise GpudError(
                    f"A machine now costs {hourly(price)}, above the pool's limit of "
                    f"{hourly(pool.template.ceiling)}. To accept that: gpud pool create {pool.name}"
                )
            return plan
        boot_source = boot_source_of(services, pool.template)
        query = query_for(services, pool.template, boot_source, pool.accounts)
        draft = replace(pool.template, name=title, launch=Launch(fees=machine.launch.fees))
        return plan_view(services, draft, query, planning.Proposal("start", offer, []), [])

    async def own_machines(self, job: Job, template: Template) -> api.JobPlan:
        count, machine = job.spec.node_count, template.machine
        title = f"Each of {count} nodes" if count > 1 else "Its machine"
        if job.deadline:
            await self.fit_to_deadline(template)
        plan = await self.launch(template, title)
        each = plan["offer"]["price_per_hour"]
        machine.spec.accepted_price = price = machine.spec.accepted_price or each
        plan["ceiling_per_hour"] = machine.ceiling
        lines = describe_plan(plan, with_idle=False)
        choices = await find_choices(self._services, machine, template.accounts, count)
        if count > 1:
            self._check_group(count, each, bool(choices.offers))
            lines.insert(2, f"  Together: {hourly(count * each)}, in one zone, all or none")
        lines += about_preemptions(machine, choices)
        most_cost = None
        if job.deadline:
            situation = choices.situation(job.deadline, 0, None, job.created_at)
            within_s = job.deadline.at - job.created_at
            kept = (plan["offer"]["disk_per_hour"] + plan["offer"]["ip_per_hour"]) * within_s / 3600
            most_cost = round(count * (worst_cost(situation, machine.ceiling) + kept), 4)
            lines += [
                f"  Deadline: in {format_duration(within_s)}. It uses spot while there is slack, "
                f"and on-demand from {hourly(price)} as needed.",
                f"  At most:  {dollars(most_cost)}, if it takes no more than "
                f"{format_duration(job.deadline.takes_s)}.",
                "  Waiting and moving need the daemon, so keep this computer on.",
            ]
        return {**job_plan(plan, lines, spends=True), "price": price, "most_cost": most_cost}

    async def fit_to_deadline(self, template: Template) -> None:
        """Pins the GPU type, which `--takes` depends on, and accepts its on-demand price."""
        machine = template.machine
        asked = machine.spec.requirements
        machine.spec.requirements = replace(asked, market="on-demand")
        try:
            fallback = (await self.launch(template, ""))["offer"]
        except GpudError as error:
            first = error.cause.rstrip(".")
            raise GpudError(
                f"A deadline needs on-demand to fall back on. {first}. See what stands in the "
                "way with `gpud offers --market on-demand` and the same filters."
            ) from None
        market = "on-demand" if asked.market == "on-demand" else "any"
        machine.spec.requirements = replace(asked, gpu=fallback["gpu"] or asked.gpu, market=market)
        machine.spec.accepted_price = fallback["price_per_hour"]

    def _check_group(self, count: int, price: float, has_quota: bool) -> None:
        if not has_quota:
            raise GpudError(
                f"No region has the quota for {count} of these at once. "
                f"Ask for it with `gpud quota request --machines {count}` and the same filters."
            )
        budget = self._services.settings().budget
        for name, need in (("machines", count), ("hourly", count * price)):
            if (most := parse_limit(getattr(budget, name))) is not None and need > most:
                raise GpudError(f"{count} nodes would pass budget.{name}, which is {most:g}.")
