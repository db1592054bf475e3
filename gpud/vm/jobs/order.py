"""A job's command and settings, as its runner reads them."""

from __future__ import annotations

from typing import Any, NamedTuple


class Order(NamedTuple):
    user: str
    number: int
    command: list[str]
    env: dict[str, str]
    docker: str | None
    output: str | None
    more_outputs: list[str]
    links: dict[str, str]
    retries: int
    group: dict[str, Any] | None

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Order:
        given = {"env": {}, "more_outputs": [], "links": {}, "retries": 0, **fields}
        return cls._make(map(given.get, cls._fields))


class Refusal(Exception):
    """The command cannot be started. The message says why."""
