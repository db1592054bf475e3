"""Invented data for every view, and the keys that reach each screen."""

import math
from datetime import date, timedelta

from tests.cli.job_views import ended, job, pool, queued
from tests.tui.fakes import NOW, FakeClient, busy, event, gpu, offer, stopped, warned

# By name: the keys to press, and a phrase that is there once all has been read.
SCREENS = {
    "machines": ("", "of it idle|idle for"),
    "details": ("enter", "of it idle|idle for"),
    "offers": ("2", "over 60 days|vCPUs free"),
    "filter": ("2 slash h 1 0 0 space ! g c p", "Skipped|over 60 days|vCPUs free"),
    "quotas": ("3", "Held by"),
    "images": ("4", "Boots"),
    "costs": ("5", "Budget"),
    "events": ("6", "MESSAGE"),
    "jobs": ("7", "epoch 4|Pool"),
    "job-log": ("7 ... enter", "epoch 4|Pool"),
    "cancel-job": ("7 ... c", "not saved"),
    "launch": ("2 ... g enter", "If full"),
    "stop": ("s", "Billed"),
    "move": ("m L 4", "If full"),
    "sync": ("y d a t a", "gpud sync data lab:"),
    "save-image": ("i", "billed until"),
    "delete": ("d", "cannot be undone"),
    "ask-quota": ("3 ... a H 1 0 0", "proposed"),
    "palette": ("colon", "Commands, for lab"),
    "help": ("question_mark", "Help"),
}

RESULTS = "/home/ada/resnet/results"


def showcase():
    h100 = {"gpu": "H100-80GB", "gpu_count": 2, "instance_type": "a3-highgpu-2g", "cloud": "gcp"}
    h100 |= {"region": "us-east4", "zone": "us-east4-a", "price_per_hour": 4.512}
    client = FakeClient(
        busy("lab"),
        warned("notebook", gpu="T4", price_per_hour=0.1893, billing_per_hour=0.2091),
        stopped("paper", reason="idle for 30m"),
        busy("sweep", **h100, billing_per_hour=4.55, gpus=[gpu(99), gpu(97)]),
    )
    client.plan_action = "create"
    client.minutes = [_minute(at) for at in range(40, 360) if not 150 < at < 200]
    client.past = [
        event(1, "paper", "stopped: idle for 30m", "stopped", 90_000),
        event(2, "lab", "trying g6.xlarge in us-east-1c at $0.3490/h", "attempt", 5460),
        event(3, "lab", "us-east-1c has no room", "refused", 5458),
        event(4, "lab", "trying g6.xlarge in us-east-1a at $0.3512/h", "attempt", 5457),
        event(5, "lab", "ready after 57s: NVIDIA L4 answers", "ready", 5400),
        event(6, "notebook", "this machine stops in 5m: work has ended", "warning", 220),
    ]
    _sell(client)
    _spend(client)
    _queue(client)
    client.saved_images = [
        {
            "id": "i1",
            "name": "torch",
            "state": "ready",
            "cloud": "aws",
            "machine": "lab",
            "regions": ["us-east-1"],
            "copying": ["eu-north-1"],
            "deleting": [],
            "size_gb": 135,
            "cost_per_month": 6.75,
            "copy_cost": 2.7,
            "arch": "x86_64",
            "driver": "open",
            "driver_version": "580.65",
            "failure": None,
            "created_at": NOW - 3 * 86400,
        }
    ]
    return client


def _minute(at):
    is_idle = 125 < at <= 150 or 250 < at < 275
    use = 0 if is_idle else 68 + 28 * math.sin(at / 13)
    return {
        "at": NOW - 60 * (360 - at),
        "seconds": 60,
        "busy_s": 60 * bool(use),
        "gpu_percent": use,
    }


def _sell(client):
    def place(cloud, region, zone):
        return {"cloud": cloud, "region": region, "zone": zone}

    h100 = {"gpu": "H100-80GB", "vram_gb": 80, "cpus": 16, "memory_gb": 256}
    short = "quota All P Spot Instance Requests: limit 0, 0 used, 16 vCPUs short"
    t4 = {"gpu": "T4", "vram_gb": 16, "instance_type": "Standard_NC4as_T4_v3"}
    client.for_sale = [
        offer(risk="5-10% a month"),
        offer(
            0.3702, **place("gcp", "europe-west4", "europe-west4-a"), instance_type="g2-standard-4"
        ),
        offer(0.3811, **place("azure", "swedencentral", "1"), **t4),
        offer(0.8048, market="on-demand"),
        offer(
            2.256, **h100, **place("gcp", "us-east4", "us-east4-a"), instance_type="a3-highgpu-1g"
        ),
        offer(2.61, **h100, **place("aws", "us-west-2", "us-west-2b"), instance_type="p5.4xlarge")
        | {"skipped": short, "skip_kind": "quota", "risk": ">20% a month"},
    ]
    client.prices_by_day = [0.36 + 0.04 * math.sin(day / 7) for day in range(60)]
    held = {"cloud": "aws", "region": "us-east-1", "id": "L-3819A6DF", "unit": "vCPUs"}
    held |= {"name": "All G and VT Spot Instance Requests", "limit": 32, "used": 8, "free": 24}
    held |= {"holders": ["lab", "notebook"], "caution": None}
    none = held | {"region": "us-west-2", "limit": 0, "used": 0, "free": 0, "holders": []}
    wanted = none | {"id": "L-7212CCBC", "name": "All P Spot Instance Requests"}
    request = {"id": "r", "quota": wanted, "new_limit": 16, "status": "pending", "detail": ""}
    client.quota_list |= {"quotas": [held, wanted, none | {"region": "eu-north-1"}]}
    client.quota_list |= {"requests": [request]}


def _spend(client):
    def row(key, hours, price):
        compute = hours * price
        amounts = {"compute": compute, "disk": 5.2, "ip": hours * 0.005, "images": 0}
        amounts["transfer"] = 0
        totals = {"total": sum(amounts.values()), "idle": compute / 12, "saved": compute * 1.3}
        return {"key": key, "hours": hours, **amounts, **totals}

    rows = [row("lab", 84, 0.3512), row("notebook", 31, 0.1893), row("sweep", 19, 4.512)]
    total = {key: sum(each[key] for each in rows) for key in rows[0] if key != "key"}
    weights = [0 if at % 7 in (2, 3) else 1 + at * 7 % 5 for at in range(30)]
    first, unit = date.fromisoformat(client.costs["since"]), total["total"] / sum(weights)
    days = {(first + timedelta(at)).isoformat(): unit * each for at, each in enumerate(weights)}
    budgets = [
        {"title": "the monthly budget of $200.00", "period": "month", "limit": 200, "spent": 74.18}
    ]
    client.costs |= {"rows": rows, "total": total, "days": days, "budgets": budgets}
    aws = client.summary["clouds"][0]
    client.summary |= {"clouds": [aws | {"name": name} for name in ("aws", "azure", "gcp")]}
    client.summary |= {"today": 8.42, "month": 74.18, "saved": 91.6, "budgets": budgets}


def _queue(client):
    kept = "job-9 is kept, stopped: its disk costs $10.80 a month."
    client.job_list = [
        ended(8, command="python prepare.py --shards 64"),
        ended(9, state="failed", exit_code=1, reason="it exited with status 1", left=kept),
        ended(10, state="cancelled", exit_code=None, reason="you cancelled it", cost=0.0312),
        job(11, command="python train.py --lr 1e-4", machines=["tune-2"], pool="tune"),
        job(12, machines=["tune-1"], pool="tune", attempts=2, output=RESULTS, outputs=[RESULTS]),
        queued(13, command="python train.py --lr 1e-3", pool="tune"),
    ]
    client.pool_list = [pool("tune")]
    epochs = "".join(f"epoch {at}: loss {2 / (at + 1):.3f}\n" for at in range(4))
    bars = "".join(f"\repoch 4: {at}0% |{'█' * at:<10}|" for at in range(7))
    client.logs[12, 0] = f"\x1b[32mresumed\x1b[0m from step 1200\n{epochs}{bars}"


async def reach(viewer, name):
    """`...` among the keys waits for a table's rows."""
    keys, phrases = SCREENS[name]
    for key in keys.split():
        await (viewer.until(viewer.cursor) if key == "..." else viewer.press(key))
    await viewer.sees(*phrases.split("|"))
    await viewer.settles()
