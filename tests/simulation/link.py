"""Stands in for SSH and the guard, reporting on a `FakeCloud`'s VM."""

import asyncio
import itertools
import sqlite3

import msgspec

from gpud.remote.link import LinkError
from gpud.remote.messages import Answer, GpuReading, History, Minute, Report, SetPolicy
from gpud.remote.setup_command import STATE_MARK, SetupState

REPORT_EVERY_S = 5


class FakeLink:
    def __init__(self, cloud, target, on_event):
        self.target = target
        self._cloud = cloud
        self._orders = []
        self._on_event = on_event
        self._task = asyncio.create_task(self._report())

    def send_and_repeat(self, order):
        self._orders.append((order, self._cloud.clock()))

    async def history(self, after):
        await asyncio.sleep(0.1)
        minutes = (
            (
                Minute(at, seconds, seconds * is_working, None, 0, 0, 0, 100 * is_working)
                for began, ended, is_working in self._vm().spans
                for at in (began + 60 * index for index in range(int((ended - began) / 60) + 1))
                if at > after and (seconds := min(60, ended - at)) and at + 60 < self._cloud.clock()
            )
            if self._vm()
            else ()
        )
        return History(1, tuple(itertools.islice(minutes, 500)))

    async def run(self, command):
        await asyncio.sleep(0.1)
        if self._vm() is None:
            return None
        if "is_folder" in command:
            output = {"is_folder": True, "files": self._cloud.runner.output_files}
            return msgspec.json.encode(output).decode()
        if "save_scratch" in command:
            return "" if self._vm().scratch_short_gb else "gpud: scratch saved"
        if "flushed" in command:
            return "flushed"
        state = SetupState(state=self._cloud.setup, phase="pip", log=[], offset=0)
        return STATE_MARK + msgspec.json.encode(state).decode()

    async def inventory(self, question):
        await asyncio.sleep(0.1)
        return self._vm() and self._cloud.runner.files.answer(self._vm(), question)

    async def ask_job(self, key, action, offset, order=None):
        await asyncio.sleep(0.05)
        report = self._vm() and self._cloud.runner.tend(self._vm(), key, action, offset, order)
        await asyncio.sleep(0.05)
        return report

    def close(self):
        self._task.cancel()

    def call_off_stop(self):
        """This guard never finishes a stop by itself, so it has none to call off."""

    async def prepare_stop(self, idle, reason, force):
        news = self._news()
        await asyncio.sleep(0.1)
        if isinstance(news, Report):
            if news.scratch_short_gb and not force:
                return Answer(1, go=False, reason="its scratch files do not fit")
            if (go := not idle or news.stops_in_s == 0) and self._vm():
                self._cloud.runner.note_stop(self._vm())
            return Answer(1, go=go, reason=news.reason)
        return None

    async def _report(self):
        await asyncio.sleep(0.5)
        while True:
            try:
                self._on_event(self._news())
            except sqlite3.OperationalError as error:  # a full disk breaks the real link too
                self._on_event(LinkError("unreachable", repr(error)))
            await asyncio.sleep(REPORT_EVERY_S)

    def _vm(self):
        running = [vm for vm in self._cloud.live if vm.state == "running" and vm.is_reachable]
        return next((vm for vm in running if vm.address == self.target.address), None)

    def _news(self):
        vm = self._vm()
        if vm is None:
            return LinkError("unreachable", "no answer in time")
        if vm.host_key not in self.target.host_keys:
            return LinkError("wrong_key", "its host key is not the one that the cloud gave for it")
        vm.has_guard = True
        while self._orders:
            order, given_at = self._orders.pop(0)
            if isinstance(order, SetPolicy):
                vm.policy = max(order.policy, vm.policy, key=lambda policy: policy.revision)
            else:
                vm.allowance = (
                    None if order.run_s is None else (given_at + order.run_s, order.reason)
                )
        token, due_at, jobs = vm.spec.tags.token, vm.stop_due_at, self._cloud.runner.running_on(vm)
        return Report(
            instance=token,
            boot=f"{vm.id}/{vm.boots}",
            policy_revision=vm.policy.revision,
            activity="busy" if vm.is_working else "idle",
            reason="python is using the GPU" if vm.is_working else "nobody has used it",
            stops_in_s=due_at and max(0, due_at - self._cloud.clock()),
            stop_reason=vm.next_stop[1],
            stop_kind="budget" if vm.allowance and vm.allowance == vm.next_stop else "idle",
            stop_forecast=vm.next_stop[1] and vm.next_stop[1].replace("is spent", "is running out"),
            is_warning=bool(due_at and due_at - self._cloud.clock() < 300),
            scratch_short_gb=vm.scratch_short_gb,
            alert=vm.scratch_short_gb and "its scratch files do not fit",
            can_stop=True,
            at=self._cloud.clock(),
            is_in_use=vm.is_working and not jobs,
            jobs=jobs * vm.is_working,
            gpus=(GpuReading("L4", 90 * vm.is_working, 0, 24000),) if vm.has_gpu else (),
            gpu_error=None if vm.has_gpu else "Driver/library version mismatch",
            earlier_instances=tuple(self._cloud.contents[vm.disk] - {token}),
        )
