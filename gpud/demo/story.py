"""What the demo does and says. Every step is a real one, taken through the daemon."""

import contextlib
import math
import time
from collections.abc import Callable

from gpud.api import MachineView, OfferView, UpOptions
from gpud.client import Client
from gpud.clouds.sandbox import controls
from gpud.errors import GpudError
from gpud.remote.command import run_command
from gpud.util.wording import hourly, monthly

NAME = "demo"
IDLE_WAIT_S = 5
WORKING_HOURS = 6
TRAINING = (
    'for epoch in 1 2 3 4; do sleep 1; echo "epoch $epoch" > checkpoint.txt; done; '
    "cat checkpoint.txt"
)


class _TakenOver(Exception):
    pass


class Story:
    """The demo's steps. `say` shows any caption it is given, and returns False to end the demo."""

    def __init__(self, client: Client, say: Callable[[str], bool], pause_s: float) -> None:
        self._client = client
        self._say = say
        self._pause_s = pause_s
        self._sandbox = client.home.cloud_folder("sandbox")

    def tell(self) -> None:
        try:
            cheapest = self._rank()
            machine = self._launch(cheapest)
            checkpoint = self._train()
            self._idle()
            self._resume(checkpoint)
            self._show_savings(machine)
        except _TakenOver:
            with contextlib.suppress(GpudError):  # The machine may not be running.
                controls.set_gpu_use(self._sandbox, NAME, 0)

    def _rank(self) -> OfferView:
        self._line("This is the sandbox: local processes, simulated GPUs and invented prices.")
        found = self._client.offers({"gpu": "L4"}, limit=3)
        ranking = ", ".join(f"{o['zone']} {hourly(o['price_per_hour'])}" for o in found["offers"])
        self._line(f"$ gpud offers --gpu L4\n  {found['matches']} offers. The best: {ranking}")
        return found["offers"][0]

    def _launch(self, cheapest: OfferView) -> MachineView:
        controls.set_capacity(self._sandbox, cheapest["zone"], available=False)
        self._line(f"$ gpud up {NAME} --gpu L4 --idle {IDLE_WAIT_S}s", pause=False)
        machine = self._up({"filters": {"gpu": "L4"}, "idle": f"{IDLE_WAIT_S}s"})
        controls.set_gpu_use(self._sandbox, NAME, 94)
        for event in self._client.events(NAME):
            if event["kind"] == "refused":
                self._line(f"  The cheapest zone was full. {event['message']}")
        price = hourly(machine["price_per_hour"] or 0)
        self._line(f"  Ready in {machine['zone']} at {price}, and its GPU answers.")
        return machine

    def _train(self) -> str:
        self._line(f"$ gpud ssh {NAME} -- ./train", pause=False)
        machine = self._until(lambda each: any(gpu["util_percent"] for gpu in each["gpus"]))
        self._line(f"  The guard says {machine['activity']}: {machine['reason']}", pause=False)
        checkpoint = self._run(TRAINING)
        self._line(f'  Training is done. checkpoint.txt holds "{checkpoint}".')
        controls.set_gpu_use(self._sandbox, NAME, 0)
        return checkpoint

    def _idle(self) -> None:
        counted = math.inf

        def count_down(machine: MachineView) -> bool:
            nonlocal counted
            if machine["stops_in_s"] and math.ceil(machine["stops_in_s"]) < counted:
                counted = math.ceil(machine["stops_in_s"])
                self._line(f"  Idle ({machine['reason']}): it stops in {counted}s", pause=False)
            return machine["state"] == "stopped"

        machine = self._until(count_down)
        cost = monthly(machine["stopped_per_month"])
        self._line(f"  Stopped ({machine['reason']}). Only its disk is billed now: {cost}.")

    def _resume(self, checkpoint: str) -> None:
        self._line(f"$ gpud up {NAME} --idle 2m", pause=False)
        self._up({"idle": "2m"})
        found = self._run("cat checkpoint.txt")
        if found != checkpoint:
            raise GpudError(f'The file did not survive: it held "{checkpoint}", and now "{found}".')
        self._line(f'  Resumed, and checkpoint.txt still holds "{found}".')

    def _show_savings(self, machine: MachineView) -> None:
        on_demand = self._client.offers({"gpu": "L4", "market": "on-demand"}, limit=1)["offers"][0]
        left_on = 24 * on_demand["total_per_hour"]
        disk_per_hour = machine["stopped_per_month"] / 730
        with_gpud = (
            WORKING_HOURS * machine["billing_per_hour"] + (24 - WORKING_HOURS) * disk_per_hour
        )
        self._line(
            f"At these prices, a day with {WORKING_HOURS} hours up costs ${with_gpud:.2f}. "
            f"An on-demand L4 left running costs ${left_on:.2f}: "
            f"{1 - with_gpud / left_on:.0%} saved."
        )

    def _up(self, options: UpOptions) -> MachineView:
        self._client.up(NAME, options, self._client.plan(NAME, options))
        return self._until(lambda machine: machine["state"] == "running")

    def _until(self, is_reached: Callable[[MachineView], bool]) -> MachineView:
        with self._client.watch(NAME) as updates:
            for update in updates:
                self._line("", pause=False)
                for machine in update["machines"]:
                    if machine["failure"]:
                        raise GpudError(machine["failure"])
                    if is_reached(machine):
                        return machine
        raise _TakenOver

    def _run(self, command: str) -> str:
        return run_command(self._client.access(NAME), command)

    def _line(self, text: str, pause: bool = True) -> None:
        if not self._say(text):
            raise _TakenOver
        time.sleep(self._pause_s if pause else 0)
