"""Fills in what `gpud up`, `run` and `pool create` were not given from the project's gpud.toml."""

import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from gpud.api import JobOptions, JobPlan, Plan, PolicyView, PoolOptions, UpOptions
from gpud.client import Client
from gpud.errors import UsageError
from gpud.local.preset import FLAG_KEYS, Preset, check_for_sandbox, find_preset
from gpud.policy.keys import POLICY_KEYS

P = TypeVar("P", Plan, JobPlan)

_WAITS = ("finished", "attended", "holding", "unknown")
_FOR_A_NEW_DISK = ("image", "disk", "driver", "recipe")
_LIMITS = {"budget": "budget", "longest_run": "longest_run_s"}
# A job has its own name, copies and end, and its machine is not meant to last.
_NOT_FOR_JOBS = (
    *("name", "push", "pull", "idle", "finished"),
    *("save_at_stop", "save_every", "keep_saves", "park_after"),
)


class _Filling:
    """The part of a preset that no flag overrides."""

    def __init__(self, preset: Preset, context: click.Context, client: Client) -> None:
        self._preset = preset
        self._context = context
        self._client = client
        self._flags = {
            each.opts[0].lstrip("-").replace("-", "_"): each for each in context.command.params
        }
        self._values = {key: texts for key, texts in preset.values.items() if self._is_unset(key)}
        self.changes_policy = False

    def flags(self) -> dict[str, Any]:
        """As click would have parsed them. `plan` deals with the price."""
        typed = (self._values.keys() & FLAG_KEYS & self._flags.keys()) - {"name", "max_price"}
        return {str(self._flags[key].name): self._parsed(key) for key in typed}

    def _leave_out(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._values.pop(key, None)

    def _plan(
        self,
        options: UpOptions | JobOptions | PoolOptions,
        present: Callable[[], PolicyView | None],
        ask: Callable[[], P],
    ) -> P:
        """Adds the rest of the preset to `options`. `present` gives the machine's own policy."""
        keys = {key: "; ".join(self._values[key]) for key in self._values.keys() - {*FLAG_KEYS}}
        if keys:
            options["keys"] = keys | options.get("keys", {})
        if self._values.keys() & {"policy", *POLICY_KEYS}:
            self._check_policy(options, present())
        try:
            plan = ask()
        except UsageError as error:
            raise UsageError(f"{error} (Some options come from {self._preset.path}.)") from None
        # A cap replaces the usual limit on fallbacks, so it is taken only where it is lower.
        cap = self._parsed("max_price") if "max_price" in self._values else math.inf
        if cap < plan["ceiling_per_hour"]:
            options["filters"]["max_price"] = cap
            plan = ask()
        return plan

    def _notes(self) -> list[str]:
        return [
            f"From {self._preset.path}:",
            *(f"  {key} = {text}" for key, texts in self._values.items() for text in texts),
        ]

    def _is_unset(self, key: str) -> bool:
        flag = self._flags.get(key)
        return flag is None or self._context.params[str(flag.name)] in (None, ())

    def _parsed(self, key: str) -> Any:
        flag, texts = self._flags[key], self._values[key]
        try:
            return flag.type_cast_value(self._context, texts if flag.multiple else texts[0])
        except click.BadParameter as error:
            raise self._preset.refusal(f"{key}: {error.message}") from None

    def _policy_keys(self, options: UpOptions | JobOptions | PoolOptions) -> dict[str, str]:
        return options.get("keys", {})

    def _check_policy(
        self, options: UpOptions | JobOptions | PoolOptions, present: PolicyView | None
    ) -> None:
        from gpud.settings.reading import load_settings

        settings = load_settings(self._client.home.config)
        if "sandbox" in settings.clouds.enabled:
            check_for_sandbox(self._preset, self._values)
        own = present["own"] if present else {}
        named = self._context.params.get("policy") or (present["name"] if present else None)
        before = settings.policy(named, own)
        try:
            after = settings.policy(options.get("policy", named), own | self._policy_keys(options))
        except UsageError as error:
            raise self._preset.refusal(str(error)) from None
        self.changes_policy = after != before
        for key, field in _LIMITS.items():
            limit, wanted = getattr(before, field), getattr(after, field)
            if limit is not None and (wanted is None or wanted > limit):
                raise self._preset.refusal(
                    f"it would loosen {key}, which is {before.in_words()[key]}. Change the file, "
                    "or leave it out with --no-preset."
                )


class MachineFilling(_Filling):
    def __init__(self, preset: Preset, context: click.Context, client: Client) -> None:
        super().__init__(preset, context, client)
        self.name: str = context.params["name"] or _name_in(preset)
        machine = next((each for each in client.status() if each["name"] == self.name), None)
        self._exists = machine is not None
        self._leave_out(_WAITS if context.params["idle"] else ())
        self._leave_out(_FOR_A_NEW_DISK if machine and machine["cloud"] else ())
        self.is_relevant = not self._exists or self.name == _name_in(preset)

    def plan(self, options: UpOptions) -> Plan:
        client, name = self._client, self.name
        plan = self._plan(
            options,
            lambda: client.set_policy(name, {}) if self._exists else None,
            lambda: client.plan(name, options),
        )
        plan["notes"] += self._notes()
        return plan

    def _policy_keys(self, options: UpOptions | JobOptions | PoolOptions) -> dict[str, str]:
        idle = options.get("idle")
        return options.get("keys", {}) | ({"idle": str(idle)} if idle else {})


class JobFilling(_Filling):
    """For the machines of a job or a pool. The plan names each key that is not used, and why."""

    def __init__(
        self, preset: Preset, context: click.Context, client: Client, existing: str | None
    ) -> None:
        super().__init__(preset, context, client)
        self._why_not = f"as {existing} exists already" if existing else "as they are for `gpud up`"
        self._unused = [key for key in preset.values if existing or key in _NOT_FOR_JOBS]
        self._leave_out(self._unused)

    def plan(self, options: JobOptions | PoolOptions, ask: Callable[[], JobPlan]) -> JobPlan:
        if "driver" in self._values:
            options["driver"] = self._values["driver"][0]
        if "policy" in self._values:
            options["policy"] = self._values["policy"][0]
        plan = self._plan(options, lambda: None, ask)
        if self._values:
            plan["lines"] += [f"  {note}" for note in self._notes()]
        if unused := ", ".join(self._unused):
            plan["lines"].append(f"  Not used from {self._preset.path}, {self._why_not}: {unused}")
        return plan


def filling_for(context: click.Context, client: Client) -> MachineFilling | None:
    """A preset is for its own machine and for new ones, and leaves any other as it is."""
    preset = find_preset(Path.cwd())
    filling = MachineFilling(preset, context, client) if preset else None
    return filling if filling and filling.is_relevant else None


def job_filling_for(client: Client, existing: str | None) -> JobFilling | None:
    """`existing` names the machine or pool to be used, if none is to be made."""
    preset = find_preset(Path.cwd())
    return JobFilling(preset, click.get_current_context(), client, existing) if preset else None


def _name_in(preset: Preset) -> str:
    folder = re.sub(r"[^a-z0-9]+", "-", preset.path.parent.name.lower()).strip("-")
    return preset.values.get("name", [folder])[0]
