"""Answers the daemon's questions about the inventory, one at a time and off the guard's loop."""

from __future__ import annotations

from collections import deque
from typing import Any, Callable

from gpud.vm.common.text import clip
from gpud.vm.guard.config import Config
from gpud.vm.guard.tasks import ChildTask, Task

LISTING = "its files are being listed"
PROGRESS_EVERY_S = 5
BRIEF_S = 0.1
_SLOW_ACTIONS = ("list", "gather", "check_job")

Send = Callable[["dict[str, Any]"], None]


class InventoryResponder:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._questions: deque[tuple[dict[str, Any], Send]] = deque()
        self._task: Task | None = None
        self._progress_at = 0.0
        self._listings: deque[tuple[float, dict[str, Any], Send]] = deque()

    @property
    def wants_sample(self) -> bool:
        return bool(self._listings)

    def send_listings(self, sampled_at: float) -> None:
        """A removal may follow a listing, so a report on who is there now must come before it."""
        while self._listings and self._listings[0][0] <= sampled_at:
            _, reply, send = self._listings.popleft()
            send(reply)

    @property
    def is_waiting(self) -> bool:
        return bool(self._questions)

    @property
    def work(self) -> str | None:
        is_listing = self._questions and self._questions[0][0]["action"] in _SLOW_ACTIONS
        return LISTING if is_listing else None

    def ask(self, message: dict[str, Any], send: Send, now: float) -> None:
        self._questions.append((message, send))
        self._progress_at = now + PROGRESS_EVERY_S
        self.advance(now)
        # Most requests finish at once, and a job's start waits for them.
        if self._task and not self.work:
            self._task.wait(BRIEF_S)
            self.advance(now)

    def advance(self, now: float) -> None:
        if self._task and self._task.is_done:
            message, send = self._questions.popleft()
            fields = self._task.result or {"problem": self._task.error and clip(self._task.error)}
            reply = {"type": "inventory", "id": message["id"], **fields}
            if message["action"] == "gather":
                self._listings.append((now, reply, send))
            else:
                send(reply)
            self._task = None
        if self._questions and self._task is None:
            self._task = self._start(self._questions[0][0])
        if self._questions and now >= self._progress_at:
            self._progress_at = now + PROGRESS_EVERY_S
            for message, send in self._questions:
                send({"type": "progress", "id": message["id"], "text": LISTING})

    def _start(self, message: dict[str, Any]) -> Task:
        user = self._config.text("user")
        if message["action"] in _SLOW_ACTIONS:
            return ChildTask(self._config, "inventory", user=user, message=message)
        from gpud.vm.guard.inventory.commands import answer

        return Task(lambda: answer(self._config.host, user, message))
