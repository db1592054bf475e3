"""How each cloud gives notice that it is taking a spot VM back."""

from __future__ import annotations

import json
import time
from contextlib import suppress

from gpud.vm.common.host import Host, Launch, read_json
from gpud.vm.common.metadata import ask, metadata_url

SANDBOX_NOTICE = "/run/preemption-notice"
HANDLED = "/run/preemption-handled"
SHORTEST_NOTICE_S = 30  # Azure and GCP give this much notice.
AZURE_FIRST_REPLY_S = 130  # The first call switches the service on, which is slow.


class Notices:
    def __init__(self, host: Host, launch: Launch) -> None:
        self._host = host
        self._launch = launch
        self._service = metadata_url(host, launch)
        self._aws_token = ""

    def ends_at(self) -> float | None:
        """The epoch second at which the VM ends, if there is a notice that can be read."""
        clouds = {"aws": self._aws, "azure": self._azure, "gcp": self._gcp}
        with suppress(OSError, ValueError, LookupError, TypeError):
            if self._launch.cloud != "ssh":
                return clouds.get(self._launch.cloud, self._sandbox)()
        return None

    def _sandbox(self) -> float | None:
        return float(read_json(self._host.path(SANDBOX_NOTICE))) if self._host.contained else None

    def _aws(self) -> float | None:
        if not self._aws_token:
            lifetime = "X-aws-ec2-metadata-token-ttl-seconds: 21600"
            status, token = ask(self._service, "PUT", "/latest/api/token", lifetime)
            if status != 200:
                return None
            self._aws_token = token.strip()
        header = f"X-aws-ec2-metadata-token: {self._aws_token}"
        status, text = ask(self._service, "GET", "/latest/meta-data/spot/instance-action", header)
        if status == 401:
            self._aws_token = ""
        if status != 200:
            return None
        return _instant(json.loads(text)["time"], "%Y-%m-%dT%H:%M:%SZ")

    def _azure(self) -> float | None:
        path = "/metadata/scheduledevents?api-version=2020-07-01"
        _, text = ask(self._service, "GET", path, "Metadata: true", timeout_s=AZURE_FIRST_REPLY_S)
        name = self._launch.vm_url.rpartition("/")[2].lower()
        for event in json.loads(text)["Events"]:
            # The VMs of one availability set all get each other's events.
            is_ours = not name or name in map(str.lower, event["Resources"])
            if is_ours and event["EventType"] == "Preempt":
                return _instant(event.get("NotBefore", ""), "%a, %d %b %Y %H:%M:%S GMT")
        return None

    def _gcp(self) -> float | None:
        path, header = "/computeMetadata/v1/instance", "Metadata-Flavor: Google"
        if ask(self._service, "GET", f"{path}/preempted", header)[1].strip() != "TRUE":
            return None
        noticed_at = time.time()
        # Only a VM that was given a longer notice has this attribute.
        with suppress(OSError, ValueError):
            status, text = ask(self._service, "GET", f"{path}/attributes/gpud-notice-s", header)
            if status == 200:
                return noticed_at + int(text)
        return noticed_at + SHORTEST_NOTICE_S


def _instant(text: str, form: str) -> float:
    """Parses a notice's time. An unreadable one is taken as the shortest notice."""
    import calendar

    try:
        return calendar.timegm(time.strptime(text, form))
    except ValueError:
        return time.time() + SHORTEST_NOTICE_S
