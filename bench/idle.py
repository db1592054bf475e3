"""The default policy beside two plain rules, in scripted situations and on recorded GPU logs."""

import csv
import gzip
import tempfile
import time
from collections import defaultdict
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from bench.measuring import Row
from gpud.policy.replay import log
from gpud.policy.replay.recordings import from_log
from gpud.policy.replay.stops import replay
from gpud.settings import IdleWaits
from gpud.vm.common.waits import Waits
from gpud.vm.guard.activity.rule import Count, Sample, decide_idle_stop
from tests.support.needs import REFERENCE_DATA
from tests.vm.guard.contained import Vm
from tests.vm.guard.situations import JOBS_THAT_END, SITUATIONS, gpu_count, paced
from tests.vm.guard.stage import Stage

POLICY = IdleWaits().policy()
STEP_S = 5
PLAIN_WAIT_S = 30 * 60
PLAIN_GPU_PERCENT = 5
PLAIN_RULES = {"no login terminal for 30 minutes": "login", "GPU under 5% for 30 minutes": "gpu"}


class Observed(NamedTuple):
    sample: Sample
    login: bool  # this and the next are all that a plain rule looks at
    gpu: bool


class Score(NamedTuple):
    is_wrong: bool
    idle_h: float


def measure():
    yield from _scripted()
    yield from _recorded()


def _scripted():
    scores = {situation: _score(_act_out(situation)) for situation in SITUATIONS}
    for situation, by_rule in scores.items():
        cells = [
            f"{rule}: {'stops the work' if score.is_wrong else f'{score.idle_h:.2f} h idle'}"
            for rule, score in by_rule.items()
        ]
        yield Row(f"`{situation.__name__}`", "; ".join(cells))

    def total(rule, situations):
        return sum(scores[situation][rule].idle_h for situation in situations)

    wrong = sum(by_rule["gpud"].is_wrong for by_rule in scores.values())
    yield Row(f"Wrong stops in {len(scores)} situations: gpud", str(wrong), "0", wrong == 0)
    for name, rule in PLAIN_RULES.items():
        # A rule that ends the job pays for no idle time after it, which is no merit.
        spared = [situation for situation in scores if not scores[situation][rule].is_wrong]
        yield Row(f"Wrong stops: {name}", str(len(scores) - len(spared)))
        ended = [situation for situation in spared if situation in JOBS_THAT_END]
        ours, theirs = total("gpud", ended), total(rule, ended)
        yield Row(
            f"Idle time after the jobs that it lets end ({len(ended)}), gpud against that rule",
            f"{ours:.2f} h against {theirs:.2f} h",
            "at most half",
            ours <= theirs / 2,
        )
        yield Row(
            f"The same in all {len(spared)} situations whose work it spares",
            f"{total('gpud', spared):.2f} h against {total(rule, spared):.2f} h",
        )


def _act_out(situation):
    """Each phase, with what the real sensor saw in three seconds of it."""
    phases = []
    with tempfile.TemporaryDirectory() as folder:
        vm = Vm(Path(folder))
        try:
            with Stage(vm, gpu_count(situation)) as stage:
                for phase in situation(stage):
                    stage.leave_terminals()
                    phases.append((phase, [_look(stage) for _ in range(5)][2:]))
        finally:
            vm.halt()
    return phases


def _look(stage):
    time.sleep(1)
    reading = stage.sensor.read()
    terminals = {process.terminal for process in reading.processes}
    return Observed(
        reading.sample,
        login=any(terminal.path in terminals for terminal in stage.logins),
        gpu=any((gpu.util_percent or 0) >= PLAIN_GPU_PERCENT for gpu in reading.gpus.each),
    )


def _score(phases):
    timeline, work_ends_s = [], 0
    for phase, looks in phases:
        steps = range(int(phase.minutes * 60 / STEP_S))
        timeline += [
            observed._replace(sample=paced(phase, observed.sample, step * STEP_S))
            for step, observed in zip(steps, cycle(looks))
        ]
        work_ends_s = len(timeline) * STEP_S if phase.is_work else work_ends_s
    stops = {"gpud": _guard_stop_s(timeline)}
    for rule in PLAIN_RULES.values():
        signs = [
            (step * STEP_S, getattr(observed, rule)) for step, observed in enumerate(timeline, 1)
        ]
        stops[rule] = min(_plain_stops(signs), default=len(timeline) * STEP_S)
    return {
        rule: Score(stop_s < work_ends_s, max(stop_s - work_ends_s, 0) / 3600)
        for rule, stop_s in stops.items()
    }


def _guard_stop_s(timeline):
    count = Count.begin(0)
    waits = Waits(POLICY.finished_s, POLICY.attended_s, POLICY.holding_s, POLICY.unknown_s)
    for step, observed in enumerate(timeline, 1):
        count, verdict = decide_idle_stop(count, observed.sample, waits, step * STEP_S)
        if verdict.is_due:
            return step * STEP_S
    return len(timeline) * STEP_S


def _plain_stops(signs, longest_gap_s=STEP_S):
    """A stopped machine starts again at the next sign. A hole restarts the count."""
    stops, quiet_since, previous, is_stopped = [], 0, 0, False
    for now, sign in signs:
        is_stopped = is_stopped and not sign
        if sign or now - previous > longest_gap_s:
            quiet_since = now
        elif not is_stopped and now - quiet_since >= PLAIN_WAIT_S:
            stops.append(now)
            is_stopped = True
        previous = now
    return stops


def _recorded():
    """These have no labels and no logins, so only the GPU rule can be compared."""
    folder = REFERENCE_DATA / "gpu_util"
    if not folder.exists():
        yield Row("Recorded GPU logs", "not beside the checkout (../shared/data/gpu_util)")
        return
    for name, read in [
        ("nvidia-smi logs", _nvidia_smi_logs),
        ("Weights & Biases runs", _wandb_runs),
        ("Alibaba serving pods", _alibaba_pods),
    ]:
        logs, ours, theirs, hours = list(read(folder)), [], [], 0
        for rows in logs:
            recording = from_log(rows, POLICY)
            result = replay(recording, POLICY)
            hours += result.recorded_s / 3600
            ours += [stop.work_resumed for stop in result.stops]
            theirs += _gpu_rule_followed_by_work(rows, recording)
        yield Row(
            f"Stops followed by work, in {len(logs)} {name} ({hours:.0f} h)",
            f"gpud: {sum(ours)} of {len(ours)}; gpu: {sum(theirs)} of {len(theirs)}",
        )


def _gpu_rule_followed_by_work(rows, recording):
    began = min(row.at for row in rows)
    signs = sorted((row.at - began, (row.use_percent or 0) >= PLAIN_GPU_PERCENT) for row in rows)
    last_work_s = max((at for at, sample in recording.samples if sample.work), default=0)
    return [at < last_work_s for at in _plain_stops(signs, recording.longest_gap_s)]


def _nvidia_smi_logs(folder):
    for path in sorted(folder.glob("nvidia_smi_logs/*.csv.gz")):
        columns = "timestamp,utilization.gpu,a,memory.used,b,c,d" if "plato" in path.name else None
        yield list(log.Log(path, columns))


def _table(path):
    with gzip.open(path, "rt") as file:
        yield from csv.DictReader(file)


def _wandb_runs(folder):
    """They give memory only in per cent. It is taken to be of 80 GiB."""
    runs = defaultdict(list)
    for path in sorted(folder.glob("wandb/*.samples.csv.gz")):
        for row in _table(path):
            use = float(row["util_pct"]) if row["util_pct"] else None
            memory_mib = float(row["mem_alloc_pct"]) * 819.2 if row["mem_alloc_pct"] else None
            runs[row["run"]].append(log.Row(float(row["t_s"]), use, memory_mib))
    return runs.values()


def _alibaba_pods(folder):
    memory = {
        (row["container_ip"], row["timestamp_anon"]): float(row["value"]) / 2**20
        for row in _table(folder / "alibaba_genai/pod_gpu_memory_used_bytes_anon.csv.gz")
    }
    pods = defaultdict(list)
    for row in _table(folder / "alibaba_genai/pod_gpu_duty_cycle_anon.csv.gz"):
        pod, at = row["container_ip"], row["timestamp_anon"]
        pods[pod].append(log.Row(float(at), float(row["value"]), memory.get((pod, at))))
    return pods.values()
