"""Reads config.toml, with errors that name the fix."""

import os
import tomllib
from pathlib import Path
from typing import Any, get_origin

import msgspec
from msgspec import Struct

from gpud.errors import UsageError, prefixed, suggestion
from gpud.settings import Settings
from gpud.settings.checks import check_values

LARGEST_FILE_BYTES = 1_000_000


def load_settings(path: Path) -> Settings:
    """Returns the settings in `path`, or the defaults if there is no such file."""
    try:
        with prefixed(f"{path}: "):
            if path.stat().st_size > LARGEST_FILE_BYTES:
                raise UsageError("it is over 1 MB, which is too large for a settings file.")
            return parse_settings(path.read_text(encoding="utf-8-sig"), path.parent)
    except FileNotFoundError:
        return Settings()
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None


def parse_settings(text: str, folder: Path) -> Settings:
    """Parses settings from TOML text. Relative paths in it start at `folder`."""
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"not valid TOML: {error}. Use straight quotes and plain spaces."
        ) from None
    _check_table(table, Settings, "")
    clouds = msgspec.convert(table, Settings).clouds
    for name, cloud in table.get("clouds", {}).items():
        for key in cloud.keys() & clouds.table(name).PATHS:
            cloud[key] = cloud[key] and str(folder / os.path.expanduser(cloud[key]))
    settings = msgspec.convert(table, Settings)
    check_values(settings)
    return settings


def _check_table(table: dict[str, Any], shape: type[Struct], prefix: str) -> None:
    """Check each setting by itself, so that an error can name it as the user wrote it."""
    types = {each.name: each.type for each in msgspec.structs.fields(shape)}
    for key, value in table.items():
        if key not in types:
            raise UsageError(f'unknown setting "{prefix}{key}".{_nearest(key, shape, prefix)}')
        inner = _table_shape(types[key])
        if inner and isinstance(value, dict) and get_origin(types[key]) is dict:
            for name, each in value.items():
                if not isinstance(each, dict):
                    raise UsageError(f"{prefix}{key}.{name} must be a table, [{key}.{name}].")
                _check_table(each, inner, f"{prefix}{key}.{name}.")
            continue
        if inner and isinstance(value, dict):
            _check_table(value, inner, f"{prefix}{key}.")
            continue
        try:
            msgspec.convert(value, types[key])
        except msgspec.ValidationError:
            expected = f"a table, [{prefix}{key}]" if inner else _expectation(types[key])
            raise UsageError(f"{prefix}{key} is {value!r:.60}, but must be {expected}.") from None


def _table_shape(annotation: Any) -> type[Struct] | None:
    for option in (annotation, *getattr(annotation, "__args__", ())):
        if isinstance(option, type) and issubclass(option, Struct):
            return option
    return None


def _setting_names(shape: type[Struct], prefix: str = "") -> list[str]:
    names = []
    for each in msgspec.structs.fields(shape):
        names.append(prefix + each.name)
        if inner := _table_shape(each.type):
            names += _setting_names(inner, f"{prefix}{each.name}.")
    return names


def _nearest(key: str, shape: type[Struct], prefix: str) -> str:
    here = list(shape.__struct_fields__)
    elsewhere = [name for name in _setting_names(Settings) if name.rpartition(".")[2] == key]
    if elsewhere:
        table = elsewhere[0].rpartition(".")[0]
        return f" It belongs under [{table}]." if table else " It belongs above the first table."
    return suggestion(key, here) or f" Known here: {', '.join(prefix + name for name in here)}."


def _expectation(annotation: Any) -> str:
    match msgspec.inspect.type_info(annotation):
        case msgspec.inspect.LiteralType(values=values):
            return "one of " + ", ".join(f'"{value}"' for value in values)
        case msgspec.inspect.IntType(ge=least, le=most):
            return f"a whole number from {least} to {most}, without quotes"
        case msgspec.inspect.VarTupleType():
            return 'a list of texts, such as ["one", "two"]'
        case msgspec.inspect.BoolType():
            return "true or false, without quotes"
        case msgspec.inspect.UnionType():
            return 'a number, or "off"'
        case msgspec.inspect.DictType(value_type=msgspec.inspect.DictType()):
            return "tables of their own, such as [policies.night], that hold texts and numbers"
        case msgspec.inspect.DictType():
            return 'a table of texts, such as { us-east-1 = "..." }'
        case _:
            return "text in quotes"
