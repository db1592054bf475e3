"""What the daemon asks of a machine."""

from __future__ import annotations

from typing import NamedTuple

STATE_MARK = "gpud-setup: "


class Limits(NamedTuple):
    lock_s: float = 600  # A new Ubuntu machine upgrades itself for several minutes.
    system_silence_s: float = 900
    user_silence_s: float = 3600  # A compiler can be quiet for long.
    step_s: float = 8 * 3600
    gpu_s: float = 60  # Just after a boot, the driver may still be loading.
    retry_s: float = 5


class Request(NamedTuple):
    run_id: str
    offset: int
    install_driver: bool
    digest: str
    apt: list[str]
    pip: list[str]
    conda: list[str]
    script: str
    check: str
    limits: Limits


class Login(NamedTuple):
    """The user who sent the request, from before sudo."""

    uid: int
    home: str
    path: str
