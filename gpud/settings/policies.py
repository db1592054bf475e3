"""Builds a policy from layers: the default waits, a named policy, and the machine's own keys."""

import math
from collections.abc import Callable, Mapping
from typing import Any, get_args, get_type_hints

from msgspec.structs import replace

from gpud.errors import UsageError, prefixed, suggestion
from gpud.policy.keys import POLICY_KEYS
from gpud.policy.model import Policy, Signal
from gpud.policy.schedule import parse_time_of_week
from gpud.policy.transfers import TRANSFERS, Direction, absolute_transfer
from gpud.util.durations import LONGEST_S, format_duration, parse_duration, parse_wait

Value = str | bool | int | float | list[str]  # as TOML or the command line gives it
Layer = Mapping[str, Value]

LONGEST_TEXT = 2000
LONGEST_HOOK_S = 3600
MOST_TIMES = 20

BLANK = Policy(finished_s=None, attended_s=None, holding_s=None, unknown_s=None)


def apply_layer(policy: Policy, layer: Layer) -> Policy:
    """Returns the policy with the layer's keys applied. Keys that it omits keep their values."""
    changes = {}
    for key, value in sorted(layer.items(), key=lambda item: item[0] != "idle"):
        check_key(key)
        text = "; ".join(value) if isinstance(value, list) else str(value).strip()
        with prefixed(f"{key}: "):
            if len(text) > LONGEST_TEXT:
                raise UsageError(f"it is over {LONGEST_TEXT} characters long.")
            if "\0" in text:
                raise UsageError("it holds a NUL character. Remove it.")
            if key == "idle":
                with_idle = policy.with_idle(parse_wait(text), policy)
                policy = replace(with_idle, revision=policy.revision)
            else:
                field, parse = _READERS[key]
                changes[field] = parse(text)
    return replace(policy, **changes)


def changed_keys(own: Layer, changes: Mapping[str, Value | None]) -> dict[str, Value]:
    """Returns a machine's own keys after the changes. A change to None unsets its key."""
    for key in changes:
        check_key(key)
    replaced: tuple[str, ...] = ("finished", "attended") if "idle" in changes else ()
    if str(changes.get("idle")).strip().lower() == "off":
        replaced += ("holding", "unknown")
    kept = {key: value for key, value in own.items() if key not in replaced}
    return {key: value for key, value in {**kept, **changes}.items() if value is not None}


def keys_between(base: Policy, policy: Policy) -> dict[str, str]:
    """Returns the layer that turns `base` into `policy`.

    It omits push and pull, whose paths belong to the computer that set them.
    """
    words, layer = policy.in_words(), {}
    for key, (field, _) in _READERS.items():
        value = getattr(policy, field)
        if key in TRANSFERS or value == getattr(base, field):
            continue
        layer[key] = words[key]
        if type(value) in (int, float):  # `in_words` rounds numbers, which must stay exact here.
            if field == key:
                layer[key] = str(value)
            elif value > LONGEST_S or parse_duration(format_duration(value)) != value:
                layer[key] = f"{value:f}".rstrip("0").rstrip(".") + "s"
    return layer


def check_key(key: str) -> None:
    if key not in POLICY_KEYS:
        hint = suggestion(key, list(POLICY_KEYS)) or " `gpud set --help` lists them."
        raise UsageError(f'"{key[:40]}" is not a policy setting.{hint}')


def parse_limit(value: str | float) -> float | None:
    """Parses a limit in dollars or machines. Zero allows nothing, and "off" (None) anything."""
    text = str(value).strip()
    return None if text.lower() in ("off", "") else _amount(text)


def _amount(text: str) -> float:
    try:
        amount = float(text.removeprefix("$").removesuffix("%"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < 1e9:
        raise UsageError(f'"{text[:40]}" is not an amount. Write it like 5 or 12.50.')
    return amount


def _or_off(parse: Callable[[str], Any], off: Any = None) -> Callable[[str], Any]:
    return lambda text: off if text.lower() in ("off", "") else parse(text)


def _some_time(longest_s: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not 1 <= (seconds := parse_duration(text)) <= longest_s:
            raise UsageError(f'"{text}" must be at least 1s, and at most {longest_s:.0f}s.')
        return seconds

    return parse


def _one_of(choices: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        by_spelling = {choice.lower(): choice for choice in choices}
        if choice := by_spelling.get(text.strip().lower().removeprefix("sig")):
            return choice
        raise UsageError(f'"{text[:40]}" is not one of {", ".join(choices)}.')

    return parse


def _choice(field: str) -> tuple[str, Callable[[str], str]]:
    return field, _one_of(get_args(get_type_hints(Policy)[field]))


def _switch(text: str) -> bool:
    return _one_of(("on", "off", "true", "false"))(text) in ("on", "true")


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 100):
        raise UsageError(f'"{text[:40]}" is not a whole number from 1 to 100.')
    return int(text)


def _transfers(direction: Direction) -> Callable[[str], tuple[str, ...]]:
    return lambda text: tuple(absolute_transfer(each, direction) for each in text.split(";"))


def _signals(text: str) -> tuple[str, ...]:
    return tuple(map(_one_of(get_args(Signal)), text.replace(";", ",").split(",")))


def _times(text: str) -> tuple[str, ...]:
    times = tuple(each.strip().lower() for each in text.split(";"))
    if len(times) > MOST_TIMES:
        raise UsageError(f"it holds more than {MOST_TIMES} times.")
    for each in times:
        parse_time_of_week(each)
    return times


_READERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "finished": ("finished_s", parse_wait),
    "attended": ("attended_s", parse_wait),
    "holding": ("holding_s", parse_wait),
    "unknown": ("unknown_s", parse_wait),
    "gpu_percent": ("gpu_percent", _amount),
    "cpu_percent": ("cpu_percent", _amount),
    "disk_kib_s": ("disk_kib_s", _amount),
    "network_kib_s": ("network_kib_s", _amount),
    "ignore": ("ignore", _or_off(_signals, ())),
    "longest_run": ("longest_run_s", _or_off(_some_time(LONGEST_S))),
    "start_at": ("start_at", _or_off(_times, ())),
    "stop_at": ("stop_at", _or_off(_times, ())),
    "scheduled_stop": _choice("scheduled_stop"),
    "budget": ("budget", parse_limit),
    "on_warning": ("on_warning", _or_off(str)),
    "before_stop": ("before_stop", _or_off(str)),
    "hook_timeout": ("hook_timeout_s", _some_time(LONGEST_HOOK_S)),
    "preempt_signal": _choice("preempt_signal"),
    "scratch": _choice("scratch"),
    "push": ("push", _or_off(_transfers("push"), ())),
    "pull": ("pull", _or_off(_transfers("pull"), ())),
    "save_at_stop": ("save_at_stop", _switch),
    "save_every": ("save_every_s", _or_off(_some_time(LONGEST_S))),
    "keep_saves": ("keep_saves", _count),
    "park_after": ("park_after_s", _or_off(_some_time(LONGEST_S))),
}
