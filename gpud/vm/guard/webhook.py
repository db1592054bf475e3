"""Posts one message in a form that Slack and Discord both accept. Runs in a child."""

from __future__ import annotations

import html
import json
import signal
import time
from http.client import HTTPException
from urllib.request import Request, urlopen

TIMEOUT_S = 10
PAUSES_S = (0, 1, 5)  # Each attempt follows one of these pauses.
LONGEST_S = 45


def post(url: str, machine: str, kind: str, text: str) -> None:
    signal.alarm(LONGEST_S)  # A timeout bounds each read, but not a reply that trickles.
    if not url.lower().startswith(("http://", "https://")):
        raise OSError("the webhook is not an http or https address")
    line = f"gpud: {machine}: {text}" if machine else f"gpud: {text}"
    message = {
        "machine": machine,
        "kind": kind,
        "text": html.escape(line, quote=False),  # Slack reads <...> as a link or a mention
        "content": line,  # Discord reads this field.
        "allowed_mentions": {"parse": []},
    }
    # Discord turns urllib's own User-Agent away.
    headers = {"Content-Type": "application/json", "User-Agent": "gpud"}
    for pause_s in PAUSES_S:
        time.sleep(pause_s)
        try:
            urlopen(Request(url, json.dumps(message).encode(), headers), timeout=TIMEOUT_S).close()
            return
        except (OSError, HTTPException, ValueError) as error:
            status = getattr(error, "code", 500)
            if status < 500 and status != 429:
                break
    raise OSError("the webhook did not take the message")
