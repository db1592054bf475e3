"""Whatever a client sends, it gets a result or a refusal, and no fault of the daemon's."""

import json

import pytest

from tests.robustness.spoiling import spoilt_json, spoilt_values
from tests.robustness.wire import request

FILTERS = {
    "gpu": "L4:1",
    "vram_gb": 16,
    "cpus": 2,
    "memory_gb": 8,
    "max_price": 3,
    "cuda": "12.4",
    "clouds": ["sandbox"],
    "regions": ["east"],
    "market": "spot",
    "by": "cost",
    "data": {"size_gb": 10, "cloud": "sandbox", "region": "east"},
}
UP = {"disk_gb": 50, "idle": "5m", "wait": "1h", "driver": "auto", "keys": {"budget": "500"}}
JOB = {
    "command": ["work", "600"],
    "env": {"A": "b"},
    "output": "out",
    "data": [". -> c"],
    "retries": 1,
    "nodes": 2,
    "per_node": 1,
    "docker": "torch",
    "deadline": "9h",
    "takes": "1h",
}
# Adoption is left out, as its options name other hosts.
REQUESTS = {
    "offers": {"filters": FILTERS, "limit": 5, "history": True},
    "request_quota": {"filters": {"gpu": "L4"}, "machines": 2},
    "plan": {"name": "new", "options": {**UP, "filters": {"image": "torch"}}},
    "up": {"name": "new", "options": {}, "price": 0.9},
    "plan_move": {"name": "lab", "options": {"filters": {"regions": ["west"]}, "wait": "1h"}},
    "set_policy": {"name": "lab", "changes": {"budget": "500"}, "policy": None},
    "grow_disk": {"name": "lab", "size_gb": 200},
    "events": {"name": "lab", "limit": 5},
    "watch": {"name": "lab", "after_event": 1},
    "cost": {"by": "day", "days": 3, "name": "lab"},
    "history": {"name": "lab", "since": 5},
    "copy_image": {"image": "torch", "region": "west"},
    "plan_job": {"options": JOB},
    "jobs": {"limit": 5},
    "follow_job": {"id": 1, "offset": 0, "node": 0},
    "plan_pool": {"name": "pool", "options": {"min": 1, "max": 2, "idle": "5m", "disk_gb": 50}},
    "sweep": {"keys": ["a"]},
}


def answer_to(wire, line):
    reply = wire.ask(line)
    assert "The daemon failed" not in reply.get("error", ""), line[:600]
    return reply


def test_a_broken_line_is_refused(wire):
    replies = [answer_to(wire, line) for line in spoilt_json(request("events", {"limit": 5}))]
    assert {"error" in each for each in replies} == {True, False}


@pytest.mark.slow
def test_any_value_of_any_option_gets_a_result_or_a_refusal(lab, wire):
    lab.cloud.copy_s = 0
    lab.up(idle="off")
    lab.run(lab.daemon.images.save_image("lab", "torch"))
    lab.settled(lab.submit(10, on="lab"))
    folder, faults = {"folder": str(lab.home.folder / "project")}, []
    for method, good in REQUESTS.items():
        for params in (good, *spoilt_values(good)):
            sent = params
            if method == "plan_job" and isinstance(params.get("options"), dict):
                sent = {"options": params["options"] | folder}
            reply = wire.ask(json.dumps(request(method, sent)).encode())
            assert params is not good or "result" in reply, reply
            if "The daemon failed" in reply.get("error", ""):
                faults.append(f"{method} {sent!r:.900}: {reply['error']}")
    assert not faults, "\n".join(faults)
    assert lab.state() == "running"
