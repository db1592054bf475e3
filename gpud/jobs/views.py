"""Jobs and pools as clients see them."""

import shlex

from gpud.api import JobView, PoolView
from gpud.jobs.active_job import OpenJob
from gpud.jobs.machines import standing_of
from gpud.jobs.model import Job
from gpud.jobs.pools import OpenPool
from gpud.jobs.scheduler import Board
from gpud.jobs.summary import what_is_left
from gpud.machines.rates import billing_per_hour
from gpud.machines.views import machine_view
from gpud.util.wording import gpu_label, hourly, printable


def job_view(job: Job, board: Board) -> JobView:
    open_job = None if job.is_settled else board.jobs[job.id]
    left = "" if open_job else " ".join(what_is_left(job, board.workshop))
    command = job.command[0] if len(job.command) == 1 else shlex.join(job.command)
    return {
        "id": job.id,
        "state": job.outcome or ("queued" if job.started_at is None else "running"),
        "command": printable(command),
        "reason": printable(_reason(open_job) if open_job else job.ending),
        "exit_code": job.exit_code,
        "attempts": job.attempts,
        "cost": round(open_job.cost() if open_job else job.cost or 0, 6),
        "machines": [node.name for node in job.nodes],
        "pool": job.pool,
        "created_at": job.created_at,
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "deadline": job.deadline.at if job.deadline else None,
        "output": job.outputs[0].here if job.outputs else None,
        "outputs": [each.here for each in job.outputs],
        "is_output_missing": job.output_problem is not None or job.is_output_partial,
        "is_settled": job.is_settled,
        "left": printable(left) or None,
    }


def _reason(open_job: OpenJob) -> str:
    behind = [each for each in open_job.machines() if standing_of(each) != "ready"]
    if open_job.reason or not behind:
        return open_job.reason or "starting"
    view = machine_view(behind[0])
    return f"{view['name']}: {view['alert'] or view['warning'] or view['reason']}"


def pool_view(open_pool: OpenPool, board: Board) -> PoolView:
    pool, machines = open_pool.pool, [each.machine for each in open_pool.machines()]
    jobs = [each for each in board.jobs.values() if each.job.pool == pool.name]
    needs = pool.template.requirements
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
        "note": printable(open_pool.refusal) if open_pool.refusal else None,
    }
