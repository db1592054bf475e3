"""Builds the views of jobs and pools that clients see."""

import shlex

from gpud.api import JobView, PoolView
from gpud.jobs.active_job import ActiveJob
from gpud.jobs.model import Job
from gpud.jobs.pools import ActivePool
from gpud.jobs.scheduler import JobScheduler
from gpud.jobs.summary import what_is_left
from gpud.machines.managed import readiness_of
from gpud.machines.rates import billing_per_hour
from gpud.machines.views import machine_view
from gpud.util.wording import gpu_label, hourly, printable


def job_view(job: Job, job_scheduler: JobScheduler) -> JobView:
    active_job = None if job.is_settled else job_scheduler.jobs[job.id]
    left = "" if active_job else " ".join(what_is_left(job, job_scheduler.job_services))
    command = job.spec.command[0] if len(job.spec.command) == 1 else shlex.join(job.spec.command)
    how_it_ended = job.result.reason if job.result else ""
    return {
        "id": job.id,
        "state": job.outcome or ("queued" if job.run.started_at is None else "running"),
        "command": printable(command),
        "reason": printable(_reason(active_job) if active_job else how_it_ended),
        "exit_code": job.exit_code,
        "attempts": job.run.attempts,
        "cost": round(active_job.cost() if active_job else job.cost or 0, 6),
        "machines": [node.name for node in job.nodes],
        "pool": job.pool,
        "created_at": job.created_at,
        "started_at": job.run.started_at,
        "ended_at": job.result.ended_at if job.result else None,
        "deadline": job.deadline.at if job.deadline else None,
        "output": job.spec.outputs[0].here if job.spec.outputs else None,
        "outputs": [each.here for each in job.spec.outputs],
        "is_output_missing": job.collected.output_problem is not None
        or job.collected.is_output_partial,
        "is_settled": job.is_settled,
        "left": printable(left) or None,
    }


def _reason(active_job: ActiveJob) -> str:
    behind = [each for each in active_job.machines() if readiness_of(each) != "ready"]
    if active_job.reason or not behind:
        return active_job.reason or "starting"
    view = machine_view(behind[0])
    return f"{view['name']}: {view['alert'] or view['warning'] or view['reason']}"


def pool_view(active_pool: ActivePool, job_scheduler: JobScheduler) -> PoolView:
    pool, machines = active_pool.pool, [each.machine for each in active_pool.machines()]
    jobs = [each for each in job_scheduler.jobs.values() if each.job.pool == pool.name]
    needs = pool.template.spec.requirements
    gpu = gpu_label(needs.gpu or "any GPU", needs.gpu_count)
    where = [*needs.clouds, *needs.regions]
    return {
        "name": pool.name,
        "min": pool.least,
        "max": pool.most,
        "needs": ", ".join([gpu, needs.market, *where, f"up to {hourly(pool.template.ceiling)}"]),
        "idle_s": pool.idle_s,
        "machines": [each.name for each in machines],
        "running": sum(each.may_be_billing for each in machines),
        "busy": sum(bool(each.job.nodes) for each in jobs),
        "queued": sum(each.is_queued for each in jobs),
        "billing_per_hour": round(sum(map(billing_per_hour, machines)), 6),
        "note": printable(active_pool.refusal) if active_pool.refusal else None,
    }
