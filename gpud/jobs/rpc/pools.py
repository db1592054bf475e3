"""The methods that create, list and remove pools."""

from operator import attrgetter

from msgspec.structs import replace

from gpud import api
from gpud.errors import GpudError, UsageError, suggestion
from gpud.jobs.choices import find_choices
from gpud.jobs.model import Pool
from gpud.jobs.plans import Planner, Template, about_preemptions, job_plan
from gpud.jobs.pools import ActivePool
from gpud.jobs.scheduler import JobScheduler
from gpud.jobs.views import pool_view
from gpud.machines.disposal import ask_disposal
from gpud.machines.evidence import was_never_opened
from gpud.machines.managed import hand_over, may_be_in_use, readiness_of
from gpud.machines.model import Machine
from gpud.machines.planning import LONGEST_NAME, check_name
from gpud.machines.rpc import Api
from gpud.runtime.methods import Login, SocketMethod, always
from gpud.runtime.record_loop import poll
from gpud.util.durations import format_duration, parse_duration
from gpud.util.wording import describe_plan, dollars, hourly

MOST_POOLS = 100
LISTING_S = 90  # This is less than a client waits for a reply.
LARGEST_POOL = 200
USUAL_IDLE_S = 2 * 60
LONGEST_POOL_NAME = LONGEST_NAME - 5  # A pool's machines add a number to its name.
_needs_of = attrgetter(
    *("requirements", "free_disk_gb", "image", "cuda"),
    *("recipe", "rank_by", "wants_driver", "policy_name"),
)


class SchedulerApi(Api):
    """The base of the socket methods for jobs and for pools."""

    def __init__(self, scheduler: JobScheduler) -> None:
        super().__init__(scheduler.job_services.reconciler)
        self._scheduler, self._tables = scheduler, scheduler.job_services.tables
        self._planner = Planner(self._reconciler)

    def _pool_named(self, name: str) -> ActivePool:
        if name not in (pools := self._scheduler.pools):
            hint = suggestion(name, list(pools)) or " `gpud pool create` makes one."
            raise UsageError(f'No pool is called "{name[:64]}".{hint}')
        return pools[name]


class PoolsApi(SchedulerApi):
    @SocketMethod(creates=True)
    async def plan_pool(self, login: Login, name: str, options: api.PoolOptions) -> api.JobPlan:
        pool, notes = await self._draft(login, name, options)
        title = f"Each machine of {pool.title}"
        plan = await self._planner.launch(Template(pool.template, pool.accounts, notes), title)
        price = plan["offer"]["price_per_hour"]
        lines = describe_plan(plan, with_idle=False)
        most, idle = hourly(pool.most * plan["ceiling_per_hour"]), format_duration(pool.idle_s)
        size = f"{pool.least} to {pool.most} machines, so up to {most}"
        lines.insert(2, f"  Size:     {size}. One with no job goes after {idle}.")
        services, draft = self._services, pool.template
        lines += about_preemptions(draft, await find_choices(services, draft, pool.accounts, None))
        if pool.least:
            daily = dollars(pool.least * price * 24)
            lines.append(f"  With --min {pool.least} it costs {daily} a day, even with no job.")
        # Each job asks before it spends, so a new pool needs a prompt only for its `min`.
        spends = pool.least > 0
        if existing := self._scheduler.pools.get(name):
            lines.insert(0, f"The {pool.title} exists, and is reused.")
            grows = pool.least > existing.pool.least or pool.most > existing.pool.most
            spends = grows or price > pool.template.spec.accepted_price
        return job_plan(plan, lines, spends)

    @SocketMethod(creates=True)
    async def create_pool(
        self, login: Login, name: str, options: api.PoolOptions, price: float
    ) -> api.PoolView:
        pool, _ = await self._draft(login, name, options)
        pool.template = pool.template.copy()
        pool.template.spec.accepted_price = price
        return pool_view(self._scheduler.save_pool(pool), self._scheduler)

    @SocketMethod(read_only=always)
    async def pools(self) -> list[api.PoolView]:
        pools = self._scheduler.pools
        return [pool_view(pools[name], self._scheduler) for name in sorted(pools)]

    @SocketMethod()
    async def remove_pool(self, name: str) -> list[str]:
        active_pool = self._pool_named(name)
        if ids := [str(id) for id, each in self._scheduler.jobs.items() if each.job.pool == name]:
            cancel = f"gpud cancel {' '.join(ids[:20])}"
            raise GpudError(f"The pool still has jobs. Wait for them, or run `{cancel}`.")
        handles = [each for each in active_pool.machines() if not each.machine.removing]
        for handle in handles:
            may_go = not may_be_in_use(handle)
            hand_over(handle)
            is_unknown = readiness_of(handle) == "at rest" and not was_never_opened(handle)
            if may_go and not is_unknown:
                ask_disposal(handle)
        self._tables.forget_pool(active_pool.pool)
        del self._scheduler.pools[name]
        machines = [each.machine for each in handles]
        # A running machine has yet to list its files, which decides whether it is kept.
        await poll(lambda: all(x.removing or _is_kept(x) for x in machines), LISTING_S, 0.1)
        return [each.name for each in machines if _is_kept(each)]

    async def _draft(
        self, login: Login, name: str, options: api.PoolOptions
    ) -> tuple[Pool, list[str]]:
        check_name(name)
        if len(name) > LONGEST_POOL_NAME:
            raise UsageError(f"A pool's name can have {LONGEST_POOL_NAME} characters at most.")
        template = await self._planner.template(login, options, is_group=False)
        if existing := self._scheduler.pools.get(name):
            pool = replace(existing.pool)
            names_needs = any(options.get(key) for key in api.MachineOptions.__annotations__)
            asked, has = template.machine.spec, pool.template.spec
            if "max_price" not in options.get("filters", {}):  # The pool keeps the cap that it has.
                cap = has.requirements.max_price
                asked.requirements = replace(asked.requirements, max_price=cap)
            has_keys = options.get("keys", {}).items() <= has.own_policy.items()
            if names_needs and (_needs_of(asked) != _needs_of(has) or not has_keys):
                raise UsageError(
                    f"The {pool.title} exists with other needs. Leave out the filters to reuse "
                    "it, or give this one another name."
                )
        elif len(self._scheduler.pools) >= MOST_POOLS:
            raise GpudError(f"gpud keeps at most {MOST_POOLS} pools. Remove some first.")
        else:
            pool = Pool(
                name=name,
                template=template.machine,
                accounts=template.accounts,
                least=0,
                most=max(options.get("min", 1), 1),
                idle_s=USUAL_IDLE_S,
            )
        pool.least, pool.most = options.get("min", pool.least), options.get("max", pool.most)
        if not (0 <= pool.least <= pool.most and 1 <= pool.most <= LARGEST_POOL):
            raise UsageError(f"--max must be from 1 to {LARGEST_POOL}, and --min from 0 to --max.")
        if "idle" in options:
            pool.idle_s = 0 if options["idle"].strip() == "0" else parse_duration(options["idle"])
        return pool, template.notes


def _is_kept(machine: Machine) -> bool:
    return not machine.removing and (machine.disposal is None or machine.disposal.parks)
