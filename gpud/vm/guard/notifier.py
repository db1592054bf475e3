"""Tells the user: in the machine's terminals, through the webhook, and by their own commands."""

from __future__ import annotations

import sys

from gpud.vm.common.text import clip, spell
from gpud.vm.guard.activity.terminals import broadcast
from gpud.vm.guard.config import Config, amount
from gpud.vm.guard.tasks import ChildTask, Task
from gpud.vm.processes.process import Process

HOOK_TIMEOUT_S = 60
MOST_POSTS = 4  # At most this many webhook posts run at once.
STOP_POST_TIMEOUT_S = 10


class Notifier:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._posts: list[Task] = []
        self._on_warning: Task | None = None
        self.processes: list[Process] = []  # Messages go to the terminals of these processes.

    def tell(self, text: str) -> None:
        broadcast(self.processes, clip(text))

    def announce(self, kind: str, text: str) -> Task | None:
        """Tells the terminals and the webhook. With many posts pending, only stops are posted."""
        self.tell(text)
        self._posts = [post for post in self._posts if not post.is_done]
        url = self._config.text("webhook")
        if not url or (len(self._posts) >= MOST_POSTS and kind in ("warning", "alert")):
            return None
        details = {"machine": self._config.text("machine"), "kind": kind, "text": clip(text)}
        self._posts.append(ChildTask(self._config, "webhook", url=url, **details))
        return self._posts[-1]

    def warn(self, stop_kind: str, text: str) -> None:
        self.announce("warning", text)
        if self._on_warning is None:
            self._on_warning = self.start_hook("on_warning", stop_kind, text)

    def tick(self) -> None:
        if self._on_warning and self._on_warning.is_done:
            self.note_failure("on_warning", self._on_warning)
            self._on_warning = None

    def note_failure(self, name: str, hook: Task) -> None:
        if hook.error:
            text = f"the {name} command failed ({hook.error})."
            print(clip(text), file=sys.stderr, flush=True)
            self.announce("alert", text)

    def start_hook(
        self, name: str, stop_kind: str, reason: str, longest_s: float = float("inf")
    ) -> Task | None:
        """Starts the policy's command of that name, or gives None if it has none."""
        config = self._config
        if not config.text(name):
            return None
        variables = {"GPUD_MACHINE": config.text("machine"), "GPUD_STOP_KIND": stop_kind}
        return ChildTask(
            config,
            "hook",
            command=config.text(name),
            user=config.text("user"),
            timeout_s=min(config.seconds("hook_timeout_s") or HOOK_TIMEOUT_S, longest_s),
            variables={**variables, "GPUD_REASON": clip(reason)},
        )


def slow_work_alert(program: str, config: Config) -> str:
    price = amount(config.fields.get("price"))
    cost = f"at ${price:.2f} an hour, or ${price * 24:.2f} a day" if price else "and is billed"
    return (
        f"It stays up {cost}, because {program} is making slow progress. Nothing else has worked "
        f"for over {spell(config.waits.holding_s or 0)}. If that is not work, end it or run "
        f"`gpud set {config.text('machine') or 'NAME'} --ignore progress`."
    )
