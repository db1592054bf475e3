"""Lets one part of the daemon tell others of a change, without knowing who they are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, ParamSpec

P = ParamSpec("P")


class Topic(Generic[P]):
    """Subscribers are called at once, in the order in which `daemon/app.py` subscribed them."""

    def __init__(self) -> None:
        self._subscribers: list[Callable[P, object]] = []

    def subscribe(self, *subscribers: Callable[P, object]) -> None:
        self._subscribers += subscribers

    @contextmanager
    def watched_by(self, watcher: Callable[P, object]) -> Iterator[None]:
        """A watcher comes first, so it hears of a change before any that a subscriber causes."""
        self._subscribers.insert(0, watcher)
        try:
            yield
        finally:
            self._subscribers.remove(watcher)

    def publish(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for subscriber in self._subscribers:
            subscriber(*args, **kwargs)
