"""The command that starts a node's processes under PyTorch's torchrun."""

from __future__ import annotations

import os
import re

from gpud.vm.jobs.log import log
from gpud.vm.jobs.nodes.shell_lines import runs_in_a_shell, unshelled

TORCH_WORKER = "TORCHELASTIC_RUN_ID"

_AS_MODULE = ["-m", "torch.distributed.run"]
_TAKES_NO_VALUE = re.compile(r"-[mh]|--(standalone|module|no-python|run-path|virtual-local-rank)")
_PLACES_THE_NODE = re.compile(
    r"--(standalone|nnodes|node-rank|master-(addr|port)|rdzv-(backend|endpoint))"
)


def torchrun_command(command: list[str]) -> list[str]:
    """Puts the command under torchrun, which reads the node's rank from PET_ variables."""
    command = unshelled(command, r"torchrun|python\S*|\S+\.py")
    if runs_in_a_shell(command, r"torchrun|torch\.distributed\.run"):
        return command
    if os.path.basename(command[0]) == "torchrun":
        return [command[0], *_without_placement(command[1:])]
    if command[1:3] == _AS_MODULE:
        return [*command[:3], *_without_placement(command[3:])]
    # After "--", an argument such as `--n` is not taken for the start of one of torchrun's own.
    is_script = command[0].endswith(".py")
    return ["torchrun", *([] if is_script else ["--no_python"]), "--", *command]


def _without_placement(words: list[str]) -> list[str]:
    """Drops options like `--standalone`, with which each node would train alone at full price."""
    kept: list[str] = []
    while words and words[0].startswith("-") and words[0] != "--":
        name, equals, _ = words[0].replace("_", "-").partition("=")
        length = 1 if equals or _TAKES_NO_VALUE.fullmatch(name) else 2
        option, words = words[:length], words[length:]
        if _PLACES_THE_NODE.fullmatch(name):
            log(f"leaving out torchrun's {name}, as gpud places the nodes")
        else:
            kept += option
    return kept + words
