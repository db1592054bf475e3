"""Calls Azure's API about this VM. An Azure VM that is only powered off is still billed."""

from __future__ import annotations

import json
from typing import Any

from gpud.vm.common.host import Host, Launch
from gpud.vm.common.metadata import ask, metadata_url

TIMEOUT_S = 20
NO_IDENTITY = "it has no Azure identity with which to deallocate itself"


def call_azure(host: Host, launch: Launch, method: str, path: str) -> Any:
    """Gives the JSON reply from a path under the VM's URL. Raises OSError with the cause."""
    from http.client import HTTPException
    from urllib.parse import urlencode
    from urllib.request import Request, urlopen

    if not launch.client_id:
        raise OSError(NO_IDENTITY)
    audience = launch.vm_url.partition("/subscriptions/")[0] + "/"
    query = {"api-version": "2018-02-01", "resource": audience, "client_id": launch.client_id}
    token_path = f"/metadata/identity/oauth2/token?{urlencode(query)}"
    service = metadata_url(host, launch)
    status, text = ask(service, "GET", token_path, "Metadata: true", timeout_s=TIMEOUT_S)
    if status != 200:
        raise OSError(f"Azure gave its identity no token (HTTP {status})")
    try:
        headers = {"Authorization": f"Bearer {json.loads(text)['access_token']}"}
        request = Request(launch.vm_url + path, headers=headers, method=method)
        with urlopen(request, timeout=TIMEOUT_S) as reply:
            return json.loads(reply.read() or "{}")
    except (OSError, HTTPException, ValueError, KeyError) as error:
        raise OSError(f"the call to Azure failed ({error})") from None
