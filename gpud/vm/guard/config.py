"""The policy and budget that the daemon sent, saved on the disk where only root reads them."""

from __future__ import annotations

import math
import os
import re
import signal
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from gpud.vm.common.host import BEGAN, PRIVATE, Host, Launch, read_json, read_text, write_json
from gpud.vm.common.secret_files import overwritten_after
from gpud.vm.common.waits import parse_waits, policy_path, waits_in_force

COUNT_FILE = "count.json"  # The guard saves its idle count in /run/gpud at every sample.
ALLOWANCE_SAVED_EVERY_S = 60
_SIGNALS = {name: getattr(signal, f"SIG{name}") for name in ("TERM", "INT", "HUP", "USR1", "USR2")}
_BESIDE_THE_POLICY = ("machine", "user", "webhook", "stop_command", "gpu_count", "price")


def amount(value: Any) -> float | None:
    """Gives the value if it is a number in the protocol's range, or else None."""
    return value if type(value) in (int, float) and 0 <= value <= 1e12 else None


def forget_other_instances(host: Host, launch: Launch) -> None:
    """Deletes other instances' policies, budgets and history, which an image carries along."""
    with suppress(OSError):
        for name in os.listdir(host.lasting("")):
            kept_for = re.fullmatch(r"(?:policy|allowance|minutes)-(.+)\.(?:json|bin)", name)
            if kept_for and kept_for[1] != launch.instance:
                os.unlink(host.lasting(name))


def boot_began(host: Host, now: float) -> float:
    began = amount(read_json(host.run(BEGAN)))
    return now if began is None else began


class Config:
    """The machine, its launch, and the policy and settings that the daemon has sent since.

    Those are saved in a flat file that the fail-safe also reads. The webhook's URL is a secret, so
    it is kept only for this boot, where no image picks it up.
    """

    def __init__(self, host: Host, launch: Launch) -> None:
        self.host, self.launch = host, launch
        self._path = policy_path(host, launch)
        self.waits = waits_in_force(host, launch)
        saved = read_json(self._path)
        self.fields: dict[str, Any] = saved if parse_waits(saved) else launch.policy
        self._webhook_path = host.run("webhook.json")
        holds_webhook = "webhook" in self.fields  # Version 0.2.0 saved the webhook in this file.
        self.fields = {"webhook": read_json(self._webhook_path), **self.fields}
        self._saved = {} if holds_webhook else self.fields
        self.save()

    def text(self, field: str) -> str:
        value = self.fields.get(field)
        return value if isinstance(value, str) else ""

    def seconds(self, field: str) -> float | None:
        return amount(self.fields.get(field)) or None

    @property
    def stop_times(self) -> list[float]:
        return _instants(self.fields.get("stop_times"))

    @property
    def is_scratch_disposable(self) -> bool:
        return self.text("scratch") == "disposable"

    @property
    def preempt_signal(self) -> int | None:
        return _SIGNALS.get(self.text("preempt_signal") or "TERM")

    def take(self, message: dict[str, Any], booted_at: float, wall: float) -> None:
        """Applies a policy message, unless it is incomplete or an earlier revision."""
        policy = message.get("policy", {})
        waits = parse_waits(policy)
        if not waits or waits.revision < self.waits.revision:
            return
        stop_times = _instants(message.get("stop_times"))
        if policy.get("stop_at") and policy["stop_at"] == self.fields.get("stop_at"):
            # The daemon lists only future stops, so one that still waits for work is kept.
            stop_times += [at for at in self.stop_times if booted_at <= at <= wall][:1]
        others = {field: message.get(field) for field in _BESIDE_THE_POLICY}
        self.waits, self.fields = waits, {**policy, **others, "stop_times": sorted(set(stop_times))}
        self.save()

    def save(self) -> None:
        """Saves any change. On a full disk the change still applies, and is saved later."""
        if self.fields != self._saved:
            with suppress(OSError):
                lasting = dict(self.fields)
                write_json(self._webhook_path, lasting.pop("webhook"), durable=False, mode=PRIVATE)
                with nullcontext() if self._saved else overwritten_after(self._path):
                    write_json(self._path, lasting, mode=PRIVATE)
                self._saved = self.fields


def _instants(values: Any) -> list[float]:
    return sorted(filter(amount, values)) if isinstance(values, (list, tuple)) else []


class _Remainder(NamedTuple):
    left_s: float
    reason: str
    lapses_at: float | None
    boot: str  # `left_s` was counted in this boot, at the monotonic time `counted_at`.
    counted_at: float
    forecast: str = ""


class Allowance:
    """This machine's share of a budget, counted down while it runs, over any number of boots."""

    def __init__(self, host: Host, launch: Launch, now: float) -> None:
        self._path = host.lasting(f"allowance-{launch.instance}.json")
        self._boot = read_text(host.run("boot"))
        self._remainder: _Remainder | None = None
        self._save_at = math.inf
        with suppress(TypeError):
            self._remainder, self._save_at = _Remainder(*read_json(self._path)), now
        if self._remainder and self._remainder.boot != self._boot:
            began = boot_began(host, now)
            self._remainder = self._remainder._replace(boot=self._boot, counted_at=began)

    @property
    def reason(self) -> str:
        return (self._remainder and self._remainder.reason) or "its share of the budget is spent"

    @property
    def forecast(self) -> str:
        forecast = self._remainder and self._remainder.forecast
        return forecast or "its share of the budget is running out"

    def take(self, message: dict[str, Any], now: float) -> None:
        run_s = message.get("run_s")
        if isinstance(run_s, (int, float)) and run_s < 1e12:
            reason, lapses_at = str(message.get("reason", "")), amount(message.get("lapses_at"))
            left_s, forecast = max(run_s, 0), str(message.get("forecast", ""))
            self._remainder = _Remainder(left_s, reason, lapses_at, self._boot, now, forecast)
        else:
            self._remainder = None
        self._save_at = now
        self.save(now)

    def spent_at(self, now: float, wall: float) -> float | None:
        """When the allowance runs out. None if there is no limit, or the budget renews first."""
        if self._remainder is None:
            return None
        spent_at = self._remainder.counted_at + self._remainder.left_s
        lapses_at = self._remainder.lapses_at
        if lapses_at is not None and lapses_at <= wall + max(spent_at - now, 0):
            return None
        return spent_at

    def save(self, now: float, at_once: bool = False) -> None:
        if self._remainder and (at_once or now >= self._save_at):
            left_s = max(self._remainder.counted_at + self._remainder.left_s - now, 0)
            self._remainder = self._remainder._replace(left_s=left_s, counted_at=now)
        elif now < self._save_at:
            return
        with suppress(OSError):
            if self._remainder:
                write_json(self._path, self._remainder, durable=False, mode=PRIVATE)
            elif os.path.exists(self._path):
                os.unlink(self._path)
            self._save_at = now + ALLOWANCE_SAVED_EVERY_S if self._remainder else math.inf
