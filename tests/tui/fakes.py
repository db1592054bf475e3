"""A client with no daemon behind it, which a test feeds and can hold up."""

import queue
import threading

from gpud.errors import DaemonUnavailable
from gpud.home import Home
from tests.cli.job_views import NOW

CHANGES = ("up", "stop", "hold", "remove", "remove_image", "drop_old_disks", "cancel_job")
POLICY = "stops 10m after work ends, 30m if logged in or unused, 2h if a program holds state"


def gpu(use=87.0, used_mib=10240.0):
    return {
        "name": "NVIDIA L4",
        "util_percent": use,
        "memory_used_mib": used_mib,
        "memory_total_mib": 23034.0,
        "power_w": None if use is None else 16 + use / 2,
        "processes": ["train.py"] if use else [],
    }


def busy(name, **changes):
    return {
        "id": f"m-{name}",
        "name": name,
        "state": "running",
        "cloud": "aws",
        "region": "us-east-1",
        "zone": "us-east-1a",
        "instance_type": "g6.xlarge",
        "instance_id": f"i-{name}",
        "market": "spot",
        "gpu": "L4",
        "gpu_count": 1,
        "price_per_hour": 0.3512,
        "billing_per_hour": 0.371,
        "disk_gb": 135,
        "stopped_per_month": 10.8,
        "activity": "busy",
        "reason": "train.py is using the GPU",
        "stops_in_s": None,
        "guarded": True,
        "restoring_scratch": False,
        "gpus": [gpu()],
        "since": NOW - 5400,
        "last_event": 0,
        "idle": POLICY,
        "alert": None,
        "failure": None,
        "kept_files": None,
        "old_disks": 0,
        "is_adopted": False,
        "stop_kind": None,
        "stop_reason": None,
        "is_being_preempted": False,
        "hold_s": None,
        "warning": None,
        "hint": None,
        **changes,
    }


def idle(name, **changes):
    quiet = {"activity": "idle", "reason": "work has ended", "stops_in_s": 545.0}
    return busy(name, **{**quiet, "gpus": [gpu(0.0, 0.0)], **changes})


def stopped(name, **changes):
    off = {"state": "stopped", "activity": None, "reason": "you asked for it", "guarded": False}
    return busy(name, **{**off, "gpus": [], "billing_per_hour": 0.0148, **changes})


def warned(name, **changes):
    near = {"stops_in_s": 80.0, "stop_reason": "idle for 10m", "warning": "It is about to stop."}
    return idle(name, **{**near, **changes})


def event(number, name, message, kind="asked", ago_s=60):
    return {"id": number, "at": NOW - ago_s, "machine": name, "kind": kind, "message": message}


def offer(price=0.3634, **changes):
    return {
        **{key: busy("")[key] for key in ("cloud", "region", "zone", "instance_type", "market")},
        "gpu": "L4",
        "gpu_count": 1,
        "vram_gb": 24,
        "cpus": 4,
        "memory_gb": 16,
        "price_per_hour": price,
        "total_per_hour": price + 0.0298,
        "price_age_s": 12,
        "source": "live",
        "skipped": None,
        "skip_kind": None,
        "disk_per_hour": 0.0148,
        "ip_per_hour": 0.005,
        "transfer_per_hour": 0,
        "interruptions_per_hour": 0.01,
        "tflops": 121,
        "risk": None,
        **changes,
    }


def many_offers(count):
    gpus = ["L4", "T4", "A10G", "L40S", "A100-80GB", "H100-80GB"]
    return [
        offer(0.2 + at / 1000, instance_type=f"type{at:05}", gpu=gpus[at % len(gpus)])
        for at in range(count)
    ]


def plan(name, action="start"):
    return {
        "name": name,
        "action": action,
        "offer": offer(),
        "ceiling_per_hour": 0.4543,
        "disk_gb": 135,
        "stopped_per_month": 10.8,
        "idle": POLICY,
        "notes": [],
    }


class FakeWatch:
    def __init__(self, first):
        self.updates = queue.SimpleQueue()
        self.updates.put(first)
        self.is_closed = False

    def __iter__(self):
        for update in iter(self.updates.get, None):
            if isinstance(update, Exception):
                raise update
            yield update

    def close(self):
        self.is_closed = True
        self.updates.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class FakeClient:
    def __init__(self, *machines, folder="/tmp/gpud-demo-x"):
        self.home = Home(folder)
        self.machines = {machine["name"]: machine for machine in machines}
        self.past = []
        self.plan_action = "start"
        self.calls = []
        self.errors = {}  # by method
        self.gates = {}
        self.watches = []
        self.minutes = []
        self.for_sale = []
        self.prices_by_day = []
        self.saved_images = []
        self.job_list = []
        self.pool_list = []
        self.notice_list = []
        self.logs = {}  # by job and node
        self.followings = []
        self.quota_list = {"quotas": [], "requests": [], "notes": []}
        self.costs = {"since": "2026-12-17", "rows": [], "days": {}, "budgets": []}
        aws = {"name": "aws", "account": "1", "problem": None, "prices_age_s": 240}
        self.summary = {"clouds": [aws], "today": 0, "month": 0, "saved": 0, "budgets": []}

    def block(self, method):
        """Calls of the method block until the returned event is set."""
        return self.gates.setdefault(method, threading.Event())

    def send(self, *machines, removed=(), events=()):
        self.machines.update({machine["name"]: machine for machine in machines})
        for name in removed:
            del self.machines[name]
        update = {"machines": list(machines), "removed": list(removed), "events": list(events)}
        self.watches[-1].updates.put(update)

    def die(self):
        self.errors["watch"] = DaemonUnavailable("The daemon went away.")
        self.watches[-1].updates.put(self.errors["watch"])

    def changes(self):
        return [call for call in self.calls if call[0] in CHANGES]

    def watch(self):
        self._call("watch")
        first = {"machines": list(self.machines.values()), "removed": [], "events": []}
        self.watches.append(FakeWatch(first))
        return self.watches[-1]

    def why(self, name):
        self._call("why", name)
        return {"events": [each for each in self.past if each["machine"] == name]}

    def plan(self, name, options):
        self._call("plan", name, options)
        return plan(name, self.plan_action)

    def up(self, name, options, plan):
        self._call("up", name, options, plan)

    def stop(self, name):
        self._call("stop", name)

    def hold(self, name, duration):
        self._call("hold", name, duration)

    def remove(self, name):
        self._call("remove", name)

    def remove_image(self, name):
        self._call("remove_image", name)

    def drop_old_disks(self, name):
        self._call("drop_old_disks", name)

    def save_image(self, name, image):
        self._call("save_image", name, image)

    def plan_move(self, name, options):
        return plan(name, "move")

    def move(self, name, options, plan):
        self._call("move", name, options, plan)

    def daemon_status(self):
        return {"pid": 1}

    def overview(self):
        self._call("overview")
        return self.summary

    def notices(self):
        return self.notice_list

    def history(self, name, since):
        return self.minutes

    def events(self, name, limit):
        return self.past[-limit:]

    def images(self):
        return list(self.saved_images)

    def jobs(self):
        return list(self.job_list)

    def job(self, id):
        return next(each for each in self.job_list if each["id"] == id)

    def pools(self):
        return self.pool_list

    def follow_job(self, id, offset, node):
        self._call("follow_job", id, node)
        self.followings.append(FakeWatch({"log": self.logs.get((id, node), "")[offset:]}))
        return self.followings[-1]

    def write_log(self, text):
        self.followings[-1].updates.put({"log": text})

    def cancel_job(self, id):
        self._call("cancel_job", id)

    def cost(self, by="machine", days=None, name=None):
        return {**self.costs, "rows": list(self.costs["rows"])}

    def quotas(self, filters):
        regions = filters.get("regions")
        quotas = [q for q in self.quota_list["quotas"] if not regions or q["region"] in regions]
        return {**self.quota_list, "quotas": quotas}

    def request_quota(self, filters, machines):
        requests = [each | {"status": "proposed"} for each in self.quota_list["requests"]]
        return {"offer": "p5.4xlarge (H100-80GB), spot, in aws us-west-2", "requests": requests}

    def offers(self, filters, limit=None, hurry=False, history=False):
        self._call("offers", filters)
        found = self.for_sale[:limit]
        if history:
            found = [each | {"history": list(enumerate(self.prices_by_day))} for each in found]
        matches = len(self.for_sale)
        return {"offers": found, "matches": matches, "notes": [], "is_complete": True}

    def _call(self, method, *arguments):
        self.calls.append((method, *arguments))
        if method in self.gates:
            self.gates[method].wait()
        if method in self.errors:
            raise self.errors[method]
