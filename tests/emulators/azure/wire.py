"""Requests and errors as Azure Resource Manager has them, checked against the SDKs' own models."""

import enum
import re
import typing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib import import_module


class ArmError(Exception):
    def __init__(self, code, message, status=400, headers=None):
        super().__init__(code, message)
        self.status, self.headers = status, headers or {}
        self.details = {"code": code, "message": message}


@dataclass
class Reply:
    body: object = None  # bytes, or what JSON can hold
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: object = field(repr=False)
    body: object = None
    caller: object = None

    @property
    def id(self):
        return self.path.lower().rstrip("/")

    @property
    def action(self):
        """The right that it needs, such as microsoft.compute/disks/write."""
        _, found, rest = self.id.rpartition("/providers/")
        namespace, *steps = rest.split("/")
        if not (found and steps):
            namespace, steps = "microsoft.resources", self.id.split("/")[1:]
        types = steps[::2]
        if self.method == "POST":
            return "/".join([namespace, *types, "action"])
        verb = {"GET": "read", "DELETE": "delete"}.get(self.method, "write")
        return "/".join([namespace, *types, verb])

    @property
    def operation(self):
        """The action without its provider, or "prices" for the retail feed."""
        return "prices" if self.path.startswith("/api/") else self.action.partition("/")[2]


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f0+00:00")


def only(body, path, *names):
    """For the providers whose SDK is not installed: the fields in their REST reference."""
    if unknown := set(body) - set(names):
        raise _unreadable(f"Could not find member '{unknown.pop()}' on '{path}'.")
    return body


def check(body, package, model_name):
    tags = body.get("tags") or {}
    if len(tags) > 50 or any(len(key) > 512 or len(text) > 256 for key, text in tags.items()):
        raise ArmError("InvalidTag", "A resource takes 50 tags, with values of 256 characters.")
    models = import_module(f"azure.mgmt.{package}.models")
    _check(body, getattr(models, model_name), models, model_name)


def _unreadable(message):
    return ArmError("InvalidRequestContent", message)


@cache
def _fields(model):
    model()  # the SDK works out a model's wire names when it first makes one
    annotations = {}
    for base in reversed(model.__mro__):
        annotations |= vars(base).get("__annotations__", {})
    return {
        each._rest_name: annotations[name]
        for name, each in model._attr_to_rest_field.items()
        if each._visibility != ["read"]
    }


def _check(value, shape, models, path):
    if isinstance(shape, typing.ForwardRef | str):
        name = getattr(shape, "__forward_arg__", shape)
        shape = getattr(models, re.sub(r"^_models\.", "", name))
    origin, arguments = typing.get_origin(shape), typing.get_args(shape)
    if origin is typing.Union:  # an enum comes as "str or the enum", and the enum is the rule
        _check(value, [each for each in arguments if each is not type(None)][-1], models, path)
    elif origin in (list, dict):
        _expect(isinstance(value, origin), value, path)
        for each in value.values() if origin is dict else value:
            _check(each, arguments[-1], models, path)
    elif shape is typing.Any:  # such as an extension's settings
        return
    elif hasattr(shape, "as_dict"):
        _expect(isinstance(value, dict), value, path)
        fields = _fields(shape)
        for name, each in only(value, path, *fields).items():
            _check(each, fields[name], models, f"{path}.{name}")
    elif shape.__name__ == "VirtualMachineSizeTypes":  # which the SDK says is no longer updated
        _expect(isinstance(value, str), value, path)
    elif issubclass(shape, enum.Enum):
        _expect(value in [each.value for each in shape], value, path)
    else:
        _expect(isinstance(value, int | float if shape is float else shape), value, path)


def _expect(is_valid, value, path):
    if not is_valid:
        raise _unreadable(f"Error converting value {value!r} for '{path}'.")
