"""The proxy command for a machine that is not reached directly, for logins and the daemon."""

import re
import shlex
from collections.abc import Sequence

from gpud.clouds.settings import RegionSettings


def proxy_command(settings: RegionSettings, address: str, port: int, user: str) -> str | None:
    if settings.jump:
        return through_jump_hosts(["ssh"], settings.jump, address, port)
    tokens = {"%h": shlex.quote(address), "%p": str(port), "%r": shlex.quote(user), "%%": "%"}
    return re.sub("%[hpr%]", lambda token: tokens[token[0]], settings.proxy_command) or None


def through_jump_hosts(ssh: Sequence[str], jumps: Sequence[str], address: str, port: int) -> str:
    """Uses OpenSSH, so that jump hosts are reached and verified as the user has set them up."""
    *earlier, last = jumps
    through = ["-J", ",".join(earlier)] if earlier else []
    # What a LocalCommand of the user's printed would be taken for the machine's words.
    options = ["-oBatchMode=yes", "-oForwardAgent=no", "-oPermitLocalCommand=no"]
    forward = ["-W", f"[{address}]:{port}", f"ssh://{last.removeprefix('ssh://')}"]
    return shlex.join([*ssh, *options, *through, *forward])
