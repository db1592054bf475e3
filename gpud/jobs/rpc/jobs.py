"""The methods that plan, take, follow and cancel jobs."""

import asyncio
import codecs
import secrets
import shutil
from collections.abc import AsyncIterator

from gpud import api
from gpud.errors import GpudError, UsageError
from gpud.jobs.code import Code
from gpud.jobs.folder import JobFolder, Secrets
from gpud.jobs.model import Job, Node
from gpud.jobs.options import job_from
from gpud.jobs.plans import job_plan
from gpud.jobs.rpc.pools import SchedulerApi
from gpud.jobs.views import job_view
from gpud.machines import updates
from gpud.machines.rpc.launch import LaunchApi
from gpud.runtime.methods import Login, SocketMethod, always
from gpud.util.logins import redacted
from gpud.util.wording import describe_plan

MOST_OPEN_JOBS = 5000
MOST_LISTED = 100_000
LOG_PAGE_BYTES = 256 * 1024
UPDATE_GAP_S = 0.01


class JobsApi(SchedulerApi):
    @SocketMethod(creates=True)
    async def plan_job(self, login: Login, options: api.JobOptions) -> api.JobPlan:
        job = job_from(options, self._services.clock())
        folder_lines, plan = await asyncio.gather(
            asyncio.to_thread(
                Code(job, options["folder"], login, self._services.home.folder).describe
            ),
            self._plan_machines(login, job, options),
        )
        plan["lines"] += [*folder_lines, f"  After:    {_afterwards(job, options)}"]
        return plan

    @SocketMethod(creates=True)
    async def submit(self, login: Login, options: api.JobOptions, price: float) -> api.JobView:
        job = job_from(options, self._services.clock())
        job.spec.sync_login = redacted(login)
        if len(self._scheduler.jobs) >= MOST_OPEN_JOBS:
            raise GpudError(f"gpud holds at most {MOST_OPEN_JOBS} jobs. Wait for some to end.")
        if "on" not in options and "pool" not in options:
            template = await self._planner.template(login, options, job.spec.node_count > 1)
            if job.deadline:
                await self._planner.fit_to_deadline(template)
            job.template, job.spec.accounts = template.machine, template.accounts
            job.template.spec.accepted_price = price
        folder = JobFolder(self._services.home.jobs, job.key)
        try:
            folder.create(Secrets(options.get("env", {}), secrets.token_hex(16)))
            code = Code(job, options["folder"], login, self._services.home.folder)
            await asyncio.to_thread(code.copy_to, folder.code)
            self._accept_shared(job, options, price)
            job.id = self._tables.next_id()
            self._scheduler.add(job)
            return job_view(job, self._scheduler)
        except BaseException:
            if job.id not in self._scheduler.jobs:
                shutil.rmtree(folder.path, ignore_errors=True)
            raise

    @SocketMethod(read_only=always)
    async def jobs(self, limit: int = 1000) -> list[api.JobView]:
        settled = self._tables.latest_settled(min(max(limit, 0), MOST_LISTED))
        jobs = {job.id: job for job in [*settled, *(x.job for x in self._scheduler.jobs.values())]}
        return [job_view(jobs[id], self._scheduler) for id in sorted(jobs)]

    @SocketMethod(read_only=always, essential=True)
    async def job(self, id: int) -> api.JobView:
        return job_view(self._find(id), self._scheduler)

    @SocketMethod(essential=True)
    async def cancel_job(self, id: int) -> api.JobView:
        if active_job := self._scheduler.jobs.get(id):
            active_job.cancel()
        return await self.job(id)

    @SocketMethod(read_only=always, essential=True)
    async def follow_job(
        self, id: int, offset: int = 0, node: int = 0, until_settled: bool = True
    ) -> AsyncIterator[api.JobUpdate]:
        job, active_job, news = self._find(id), self._scheduler.jobs.get(id), asyncio.Event()
        if not 0 <= node < job.spec.node_count:
            raise UsageError(f"Job {id} has no node {node}. Its last is {job.spec.node_count - 1}.")
        folder = JobFolder(self._services.home.jobs, job.key)
        offset = max(folder.log_size(node) + offset, 0) if offset < 0 else offset
        if active_job:
            active_job.followers.add(news)
            active_job.wake_up.set()
        try:
            if active_job and not until_settled:
                await active_job.catch_up()
            sent = None
            while True:
                news.clear()
                page = folder.read_log(node, offset, LOG_PAGE_BYTES)
                is_whole = len(page) < LOG_PAGE_BYTES
                # A UTF-8 character that is split between pages is sent with the next page.
                text, size = codecs.utf_8_decode(page, "replace", is_whole and job.is_settled)
                offset, view = offset + size, job_view(job, self._scheduler)
                # A client stops reading at `is_settled`, so that waits for the log's last page.
                view["is_settled"] &= is_whole
                if text or view != sent:
                    yield {"job": (sent := view), "log": text, "offset": offset}
                if is_whole and (view["is_settled"] or not until_settled):
                    return
                if is_whole:
                    await news.wait()
                    await asyncio.sleep(UPDATE_GAP_S)
        finally:
            if active_job:
                active_job.followers.remove(news)

    def _find(self, id: int) -> Job:
        active_job = self._scheduler.jobs.get(id)
        job = active_job.job if active_job else 0 < id < 2**63 and self._tables.get(id)
        if not job:
            raise UsageError(f"There is no job {id}. `gpud jobs` lists them.")
        return job

    async def _plan_machines(self, login: Login, job: Job, options: api.JobOptions) -> api.JobPlan:
        if "on" in options:
            name, filters = self._host(options["on"]).name, options.get("filters", {})
            plan = await LaunchApi(self._reconciler).plan(login, name, {"filters": filters})
            lines = describe_plan(plan)[: 2 if plan["action"] == "none" else None]
        elif "pool" in options:
            plan = await self._planner.growth(self._pool_named(options["pool"]))
            lines = describe_plan(plan)[:2]
        else:
            template = await self._planner.template(login, options, job.spec.node_count > 1)
            return await self._planner.own_machines(job, template)
        return job_plan(plan, lines, spends=plan["action"] != "none")

    def _host(self, name: str) -> Node:
        machine = self._reconciler.named(name).machine
        if machine.purpose.made_for or machine.purpose.builds:
            whose = machine.purpose.made_for or "an image's build"
            raise UsageError(f"{name} belongs to {whose}. Name another machine, or use --pool.")
        if machine.removing or not machine.holds_a_disk:
            raise GpudError(f"{name} has no disk to run on. Run `gpud up {name}`.")
        return Node(machine.id, name)

    def _accept_shared(self, job: Job, options: api.JobOptions, price: float) -> None:
        if "on" in options:
            job.on = self._host(options["on"])
            handle = self._reconciler.named(job.on.name)
            if not handle.machine.may_be_billing:
                updates.accept_price(handle, price)
        elif "pool" in options:
            pool = self._pool_named(options["pool"]).pool
            job.pool, job.spec.accounts = pool.name, pool.accounts


def _afterwards(job: Job, options: api.JobOptions) -> str:
    pulled = [f"{each.there} is copied to {each.here}" for each in job.spec.outputs]
    machines = "its machines are" if job.spec.node_count > 1 else "its machine is"
    others = "its other files are" if job.spec.outputs else "the files that it writes are"
    brought = "discarded" if job.spec.removes else "brought home, or above 1 GB kept on its disk"
    if "on" in options:
        fate = f"{options['on']} is left to its own policy"
    elif job.spec.keeps:
        fate = f"{machines} kept, stopped"
    elif "pool" in options:
        fate = f"{others} {brought}"
    else:
        later = "" if job.spec.removes else ", a day later if the job failed"
        fate = f"{others} {brought}; then {machines} removed{later}"
    return "; ".join([*pulled, fate])
