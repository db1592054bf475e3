"""A client for the cloud's metadata service, by hand, as urllib would hold 5 MiB of memory."""

from __future__ import annotations

import re

from gpud.vm.common.host import METADATA_URL, Host, Launch

LONGEST_REPLY_BYTES = 1 << 20


def metadata_url(host: Host, launch: Launch) -> str:
    """Gives "" in a sandbox, which must never ask its host computer's metadata service."""
    return "" if host.root and launch.metadata_url == METADATA_URL else launch.metadata_url


def ask(
    service_url: str, method: str, path: str, header: str, body: str = "", timeout_s: float = 5
) -> tuple[int, str]:
    """The status and the text of the reply. Raises OSError if there is none."""
    import socket

    url = re.fullmatch(r"http://(([^/:]+):?(\d*))(.*?)/?", service_url)
    if not url:
        raise OSError("there is no metadata service")
    head = f"{method} {url[4]}{path} HTTP/1.0\r\nHost: {url[1]}\r\n{header}\r\n"
    with socket.socket() as service:
        service.settimeout(timeout_s)
        service.connect((url[2], int(url[3] or 80)))
        service.sendall(f"{head}Content-Length: {len(body.encode())}\r\n\r\n{body}".encode())
        with service.makefile("rb") as stream:
            text = stream.read(LONGEST_REPLY_BYTES).decode(errors="replace")
    reply = re.match(r"HTTP/\S+ (\d+).*?\r\n\r\n(.*)", text, re.DOTALL)
    if not reply:
        raise OSError("the metadata service gave no reply")
    return int(reply[1]), reply[2]
