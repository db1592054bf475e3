"""`gpud doctor --launch`: one machine's whole life on a real account, and a report of it."""

import json
import platform
import re
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from gpud import __version__
from gpud.api import Filters, FindingView, MachineView, Plan, UpOptions
from gpud.cli.output import confirm, print_note
from gpud.cli.progress import follow, until_ready
from gpud.client import Client
from gpud.errors import GpudError
from gpud.remote.command import run_command
from gpud.util.durations import format_duration
from gpud.util.wording import describe_plan, dollars

EXPECTED_HOURS = 0.25
SELF_STOP_WAIT = "5s"
SELF_STOP_DEADLINE_S = 20 * 60  # A new Azure role can take ten minutes to work.

# The report is meant to be shared, so it hides accounts, projects, addresses and users.
_IDENTIFYING = re.compile(
    r"arn:\S+|\S+@\S+|(?<=projects/)[^/\s]+|\b[0-9]{12}\b|\b(\d{1,3}\.){3}\d{1,3}\b"
    r"|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
)


def run_smoke_test(
    client: Client,
    cloud: str,
    filters: Filters,
    yes: bool,
    report: Path | None,
    show: Callable[[FindingView], None],
) -> list[FindingView]:
    name = f"doctor-{secrets.token_hex(3)}"
    options = UpOptions(filters={**filters, "clouds": [cloud]}, disk_gb=10)
    plan = client.plan(name, options)
    print_note(*describe_plan(plan))
    cost = dollars(plan["offer"]["total_per_hour"] * EXPECTED_HOURS)
    print_note(f"It is launched, stopped, resumed and removed: some 15 minutes, for about {cost}.")
    if not yes:
        confirm("Go ahead?", "spending money")

    test = _SmokeTest(client, plan, options)
    findings: list[FindingView] = []

    def run(topic: str, step: Callable[[], str]) -> bool:
        began = time.monotonic()
        try:
            is_fine, detail = True, step()
        except GpudError as error:
            is_fine, detail = False, str(error)
        detail += f" ({format_duration(time.monotonic() - began)})"
        finding = FindingView(
            cloud=cloud, region=None, topic=topic, is_fine=is_fine, detail=detail, fix=None
        )
        findings.append(finding)
        show(finding)
        return is_fine

    steps = {"launch": test.launch, "ssh": test.log_in, "gpu": test.read_gpu}
    steps |= {"self-stop": test.self_stop, "resume": test.resume}
    try:
        all(run(topic, step) for topic, step in steps.items())
    finally:
        run("remove and check for leftovers", test.remove)

    events = [each for each in client.events(limit=1000) if each["machine"] == name]
    content = {
        "gpud": __version__,
        "system": f"{platform.system()}, Python {platform.python_version()}",
        "offer": plan["offer"],
        "steps": [
            {**each, "detail": _IDENTIFYING.sub("[hidden]", each["detail"])} for each in findings
        ],
        "events": [_IDENTIFYING.sub("[hidden]", each["message"]) for each in events],
    }
    report = report or client.home.folder / f"{name}.json"
    try:
        report.write_text(json.dumps(content, indent=2))
    except OSError as error:
        raise GpudError(f"The report could not be written to {report}: {error.strerror}.") from None
    print_note(f"The report is in {report}")
    return findings


class _SmokeTest:
    def __init__(self, client: Client, plan: Plan, options: UpOptions) -> None:
        self._client, self._plan, self._options = client, plan, options
        self._name = plan["name"]
        self._marker = secrets.token_hex(8)

    def launch(self) -> str:
        machine = until_ready(self._client, self._client.up(self._name, self._options, self._plan))
        return f"{machine['instance_type']} in {machine['zone']}"

    def log_in(self) -> str:
        return self._run(f"echo {self._marker} > marker && uname -srm")

    def read_gpu(self) -> str:
        if not self._plan["offer"]["gpu"]:
            return "it has none"
        return self._run("nvidia-smi --query-gpu=name,memory.total --format=csv,noheader")

    def self_stop(self) -> str:
        self._wait_until(lambda machine: machine["guarded"], "Its guard cannot stop it")
        self._client.set_policy(self._name, {"idle": SELF_STOP_WAIT})
        self._client.disconnect_guard(self._name)
        machine = self._wait_until(
            lambda each: each["state"] == "stopped", "It did not stop itself"
        )
        return f"with no help from this computer: {machine['reason']}"

    def resume(self) -> str:
        options = UpOptions(idle="30m")
        plan = self._client.plan(self._name, options)
        until_ready(self._client, self._client.up(self._name, options, plan))
        if self._run("cat marker") != self._marker:
            raise GpudError("A file did not survive the stop.")
        return "a file written before the stop is still there"

    def remove(self) -> str:
        if any(each["name"] == self._name for each in self._client.status()):
            follow(self._client, self._client.remove(self._name), lambda machine: True)
        return "the cloud lists nothing with its tags"

    def _run(self, command: str) -> str:
        return run_command(self._client.access(self._name), command)

    def _wait_until(self, holds: Callable[[MachineView], bool], otherwise: str) -> MachineView:
        deadline = time.monotonic() + SELF_STOP_DEADLINE_S
        while not holds(machine := self._client.machine(self._name)):
            if time.monotonic() > deadline:
                raise GpudError(f"{otherwise}: {machine['alert'] or machine['reason']}")
            time.sleep(0.2)
        return machine
