"""Network use by the user's processes: transfers, requests to servers, and typing in editors.

The kernel counts bytes by TCP connection and by network namespace, but not by process.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Iterable, Iterator, Mapping, NamedTuple

from gpud.vm.common.host import read_text
from gpud.vm.guard.activity.sockets import (
    End,
    Socket,
    container_sockets,
    host_sockets,
    owners_of_sockets,
    read_link,
)
from gpud.vm.guard.activity.usage import SHORTEST_SPAN_S, heaviest
from gpud.vm.processes.process import EDITOR, JUPYTER, KERNEL, Process

# This is more than a WebSocket's or HTTP/2's ping, and less than an HTTP request.
REQUEST_BYTES = 48
# This is about one key a second, and well above an editor's keep-alives.
TYPING_BYTES_PER_S = 100
# This rate through Jupyter or an editor is a file transfer, far above a tab's polling.
FILE_TRANSFER_KIB_S = 256
_ENCRYPTED_PORTS = (22, 443)
# The clouds' agents and the guard poll these all day: link-local addresses, and Azure's host.
_CLOUD_SERVICES = (bytes([169, 254]), bytes([168, 63, 129, 16]))


class Traffic(NamedTuple):
    """What has happened since the previous reading. Each text is a few plain words."""

    transfer: str | None = None
    request: str | None = None
    editing: str | None = None
    is_attended: bool = False  # An editor's window or a Jupyter tab is connected.
    listeners: frozenset[int] = frozenset()  # These pids have a listening socket.
    moved: Mapping[int, int] = {}  # By pid, these are the bytes on all its connections.
    # By pid, these are the bytes on connections that it opened to outside servers.
    asked: Mapping[int, int] = {}
    # Some unencrypted connection opened and closed between samples.
    has_brief_connection: bool = False


class NetworkMeter:
    def __init__(self, processes: list[Process], now: float) -> None:
        self._sockets: dict[tuple[End, End], Socket] = {}
        self._totals: dict[object, int] = {}
        self._owners: dict[int, Process] = {}
        self._owners_of: object = None
        self._read_at = now
        self._was_typing = False
        self.read(processes, now, 0)

    def read(self, processes: list[Process], now: float, above_kib_s: float) -> Traffic:
        span_s, self._read_at = max(now - self._read_at, SHORTEST_SPAN_S), now
        containers = _own_networks(processes)
        sockets = host_sockets() if processes else []
        for member in containers.values():
            # What a container says to itself, such as a health check, is no request.
            inside = container_sockets(member.pid)
            sockets += [each for each in inside if each.is_listening or not each.is_local]
        self._find_owners(processes, sockets)
        before, self._sockets = self._sockets, {(each.here, each.there): each for each in sockets}
        totals, self._totals = self._totals, {}

        def growth(counter: object, total: int) -> int:
            self._totals[counter] = total
            return max(total - totals.get(counter, 0), 0)

        moved: dict[Process, float] = defaultdict(float)
        for network, member in containers.items():
            moved[member] += growth(network, _interface_bytes(member.pid))
        by_pid: dict[int, int] = defaultdict(int)
        asked: dict[int, int] = defaultdict(int)
        listening = [each for each in sockets if each.is_listening and each.inode in self._owners]
        servers = {each.here[1]: self._owners[each.inode] for each in listening}
        for each in sockets:
            if owner := self._owners.get(each.inode):
                amount = growth(each.inode, each.sent + each.received)
                moved[owner] += amount
                by_pid[owner.pid] += amount
                is_to_own_server = each.is_local and each.there[1] in servers
                if not (each.here[1] in servers or is_to_own_server):
                    asked[owner.pid] += amount
        typed = sum(growth(relay.key, relay.read_chars) for relay in _editor_relays(processes))

        request, is_attended = None, False
        for server, client, connection in self._calls(sockets, servers):
            earlier = before.get((connection.here, connection.there))
            received = max(connection.received - (earlier.received if earlier else 0), 0)
            if client and client.role == EDITOR:
                if server.role == EDITOR:
                    continue
                typed -= received  # Traffic to a port that the editor forwards is not typing.
            if server.role in (EDITOR, JUPYTER):
                is_attended = is_attended or bool(connection.inode and not client)
                typed += received if server.role == EDITOR else 0
            elif server.is_work and not (client and _belong_together(server, client)):
                is_new_and_uncounted = not (earlier or connection.is_counted)
                if received >= REQUEST_BYTES or is_new_and_uncounted:
                    request = f"{server.label} is answering requests"

        # An idle editor also speaks now and then, but not for two samples in a row.
        was_typing, self._was_typing = self._was_typing, typed > TYPING_BYTES_PER_S * span_s
        editing = "someone is working in an editor" if was_typing and self._was_typing else None
        return Traffic(
            _transfer(moved, above_kib_s, span_s),
            request,
            editing,
            is_attended,
            listeners=frozenset(self._owners[each.inode].pid for each in listening),
            moved=by_pid,
            asked=asked,
            has_brief_connection=any(
                _is_closed_and_plain(each, servers)
                for ends, each in self._sockets.items()
                if ends not in before
            ),
        )

    def _find_owners(self, processes: list[Process], sockets: list[Socket]) -> None:
        """Looks through the open files only when a socket or a program has come or gone."""
        subject = {each.inode for each in sockets}, {(each.key, each.words) for each in processes}
        if subject != self._owners_of:
            work_first = sorted(processes, key=lambda process: not process.is_work)
            self._owners, self._owners_of = owners_of_sockets(work_first), subject

    def _calls(
        self, sockets: list[Socket], servers: dict[int, Process]
    ) -> Iterator[tuple[Process, Process | None, Socket]]:
        """Yields each connection to a user's server, with its client if that is the user's too."""
        for each in sockets:
            if each.is_listening:
                continue
            other_end = self._sockets.get((each.there, each.here))
            if server := servers.get(each.here[1]):
                if not each.inode or each.inode in self._owners:
                    yield server, other_end and self._owners.get(other_end.inode), each
            elif each.there[1] in servers and each.is_local and not (each.inode or other_end):
                # Only the end that closed first is left, and here it is the client's.
                yield servers[each.there[1]], None, each


def _is_closed_and_plain(each: Socket, served_ports: Iterable[int]) -> bool:
    """Whether a closed connection was unencrypted. TLS and SSH show in a program's I/O counts."""
    is_known = {each.here[1], each.there[1]} & {*_ENCRYPTED_PORTS, *served_ports}
    return not (each.inode or is_known or each.there[0].startswith(_CLOUD_SERVICES))


def _belong_together(server: Process, client: Process) -> bool:
    """Whether the two are parts of one program, such as a cluster that sends heartbeats."""
    return client.session == server.session or (server.role, client.role) == (KERNEL, JUPYTER)


def _transfer(moved: dict[Process, float], above_kib_s: float, span_s: float) -> str | None:
    work = {process: amount for process, amount in moved.items() if process.is_work}
    files = {process: moved[process] for process in moved if process.role in (EDITOR, JUPYTER)}
    mover = heaviest(work, above_kib_s * 1024, span_s) or heaviest(
        files, max(above_kib_s, FILE_TRANSFER_KIB_S) * 1024, span_s
    )
    return f"{mover.label} is using the network" if mover else None


def _editor_relays(processes: list[Process]) -> list[Process]:
    """Zed's window speaks through a relay's standard input, and not to a port."""
    return [each for each in processes if each.role == EDITOR and each.words[1:2] == ("proxy",)]


def _own_networks(processes: list[Process]) -> dict[str, Process]:
    """Maps each other network namespace that has a working program to one such program."""
    ours = read_link("/proc/self/ns/net")
    members = {read_link(f"/proc/{each.pid}/ns/net"): each for each in processes if each.is_work}
    return {network: each for network, each in members.items() if network not in ("", ours)}


def _interface_bytes(pid: int) -> int:
    rows = read_text(f"/proc/{pid}/net/dev").splitlines()[2:]
    counters = [row.partition(":")[2].split() for row in rows]
    return sum(int(row[0]) + int(row[8]) for row in counters)
