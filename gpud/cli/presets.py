"""Fills in what `gpud up`, `run` and `pool create` were not given from the project's gpud.toml."""

import math
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import click

from gpud.api import JobPlan, MachineOptions, Plan, PolicyView, UpOptions
from gpud.cli.options import parser_of, put
from gpud.client import Client
from gpud.errors import UsageError
from gpud.local.preset import FIELDS, Preset, check_for_sandbox, find_preset
from gpud.policy.keys import POLICY_KEYS, WAITS
from gpud.policy.transfers import from_folder

P = TypeVar("P", Plan, JobPlan)

_LIMITS = {"budget": "budget", "longest_run": "longest_run_s"}
# A job has its own name, copies and end, and its machine is not meant to last.
_NOT_FOR_JOBS = (
    *("name", "push", "pull", "finished", "save_at_stop", "save_every", "keep_saves", "park_after"),
    *(key for key, field in FIELDS.items() if field.path[0] not in MachineOptions.__annotations__),
)


class _PresetFiller:
    """Adds to a command's options each key of the preset that no flag overrides."""

    def __init__(
        self, preset: Preset, client: Client, options: Any, left_out: Collection[str]
    ) -> None:
        self._preset = preset
        self._client = client
        self._options = options
        self._values = {
            key: texts
            for key, texts in preset.values.items()
            if key not in left_out and not _is_given(options, key)
        }
        self._typed_policy = options.get("policy")
        self.changes_policy = False

    def fill_and_plan(self, ask: Callable[[], P]) -> P:
        """`ask` plans with the options, which are changed in place."""
        options, values = self._options, self._values
        for key in values.keys() & FIELDS.keys() - {"max_price"}:
            put(options, FIELDS[key], self._parsed(key))
        if keys := {key: "; ".join(values[key]) for key in values.keys() - {"name", *FIELDS}}:
            options["keys"] = from_folder(keys, os.getcwd()) | options.get("keys", {})
        if values.keys() & {"policy", *POLICY_KEYS}:
            self._check_policy()
        try:
            plan = ask()
        except UsageError as error:
            raise UsageError(f"{error} (Some options come from {self._preset.path}.)") from None
        # A cap replaces the usual limit on fallbacks, so it is taken only where it is lower.
        cap = self._parsed("max_price") if "max_price" in values else math.inf
        if cap < plan["ceiling_per_hour"]:
            put(options, FIELDS["max_price"], cap)
            plan = ask()
        return plan

    def notes(self) -> list[str]:
        lines = [f"  {key} = {text}" for key, texts in self._values.items() for text in texts]
        return [f"From {self._preset.path}:", *lines] if lines else []

    def _parsed(self, key: str) -> Any:
        field, texts = FIELDS[key], self._values[key]
        try:
            values = list(map(click.types.convert_type(parser_of(field)), texts))
        except click.BadParameter as error:
            raise self._preset.refusal(f"{key}: {error.message}") from None
        return values if field.repeats else values[0]

    def _present_policy(self) -> PolicyView | None:
        return None

    def _wanted_keys(self) -> dict[str, str]:
        return dict(self._options.get("keys", {}))

    def _check_policy(self) -> None:
        """Refuses a preset that would loosen a limit, or reach this computer by the sandbox."""
        from gpud.settings.reading import load_settings

        present, settings = self._present_policy(), load_settings(self._client.home.config)
        if "sandbox" in settings.clouds.enabled:
            check_for_sandbox(self._preset, self._values)
        own = present["own"] if present else {}
        named = self._typed_policy or (present["name"] if present else None)
        before = settings.policy(named, own)
        try:
            after = settings.policy(self._options.get("policy", named), own | self._wanted_keys())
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


class MachineFiller(_PresetFiller):
    def __init__(
        self, preset: Preset, client: Client, name: str | None, options: UpOptions
    ) -> None:
        self._name = name or _name_in(preset)
        machine = next((each for each in client.status() if each["name"] == self._name), None)
        self._exists = machine is not None
        self.is_relevant = not self._exists or self._name == _name_in(preset)
        left_out = [] if name is None else ["name"]
        if options.get("idle"):
            left_out += WAITS
        if machine and machine["cloud"]:
            left_out += [key for key, field in FIELDS.items() if field.flag.preset == "new_disk"]
        super().__init__(preset, client, options, left_out)

    def plan(self) -> Plan:
        plan = self.fill_and_plan(lambda: self._client.plan(self._name, self._options))
        plan["notes"] += self.notes()
        return plan

    def _present_policy(self) -> PolicyView | None:
        return self._client.set_policy(self._name, {}) if self._exists else None

    def _wanted_keys(self) -> dict[str, str]:
        idle = self._options.get("idle")
        return super()._wanted_keys() | ({"idle": idle} if idle else {})


def filler_for(client: Client, name: str | None, options: UpOptions) -> MachineFiller | None:
    """A preset is for its own machine and for new ones, and leaves any other as it is."""
    preset = find_preset(Path.cwd())
    filler = MachineFiller(preset, client, name, options) if preset else None
    return filler if filler and filler.is_relevant else None


def plan_with_preset(
    client: Client, options: MachineOptions, existing: str | None, ask: Callable[[], JobPlan]
) -> JobPlan:
    """Plans a job or a pool. `existing` names the machine or pool to use, if none is to be made."""
    if (preset := find_preset(Path.cwd())) is None:
        return ask()
    unused = [key for key in preset.values if existing or key in _NOT_FOR_JOBS]
    filler = _PresetFiller(preset, client, options, unused)
    plan = filler.fill_and_plan(ask)
    plan["lines"] += [f"  {note}" for note in filler.notes()]
    if unused:
        why = f"as {existing} exists already" if existing else "as they are for `gpud up`"
        plan["lines"].append(f"  Not used from {preset.path}, {why}: {', '.join(unused)}")
    return plan


def _is_given(options: Any, key: str) -> bool:
    *parents, last = FIELDS[key].path if key in FIELDS else ("keys", key)
    return last in (options.get(parents[0], {}) if parents else options)


def _name_in(preset: Preset) -> str:
    folder = re.sub(r"[^a-z0-9]+", "-", preset.path.parent.name.lower()).strip("-")
    return preset.values.get("name", [folder])[0]
