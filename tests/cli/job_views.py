"""Invented jobs and pools, as the daemon would show them."""

NOW = 1_800_000_000.0


def job(id=1, **changes):
    return {
        "id": id,
        "state": "running",
        "command": "python train.py --lr 3e-4",
        "reason": "running",
        "exit_code": None,
        "attempts": 1,
        "cost": 0.4215,
        "machines": [f"job-{id}"],
        "pool": None,
        "created_at": NOW - 4400,
        "started_at": NOW - 4320,
        "ended_at": None,
        "deadline": None,
        "output": None,
        "outputs": [],
        "is_settled": False,
        "is_output_missing": False,
        "left": None,
        **changes,
    }


def queued(id=1, **changes):
    waiting = {"state": "queued", "reason": "waiting for a machine", "machines": []}
    return job(id, **{**waiting, "attempts": 0, "cost": 0, "started_at": None, **changes})


def ended(id=1, **changes):
    done = {"state": "succeeded", "exit_code": 0, "reason": "it exited with status 0"}
    done |= {"ended_at": NOW - 3000, "is_settled": True, "left": f"job-{id} is removed."}
    return job(id, **done | changes)


def pool(name, **changes):
    return {
        "name": name,
        "min": 0,
        "max": 2,
        "needs": "L4, spot",
        "idle_s": 300,
        "machines": [f"{name}-1", f"{name}-2"],
        "running": 2,
        "busy": 2,
        "queued": 1,
        "billing_per_hour": 0.742,
        "note": None,
        **changes,
    }
