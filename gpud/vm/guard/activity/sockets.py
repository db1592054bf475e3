"""The kernel's TCP sockets, and which processes have them open. Linux only: elsewhere, none."""

from __future__ import annotations

import os
import socket
import struct
import sys
from contextlib import suppress
from typing import Iterator, NamedTuple, Tuple

from gpud.vm.common.host import read_text
from gpud.vm.processes.process import Process, open_files

# From linux/netlink.h, linux/inet_diag.h and linux/tcp.h.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_INET_DIAG_INFO = 2
_EVERY_STATE = 0xFFF
_LISTEN = 10
# This unpacks the state, two ports, two addresses and the inode.
_MESSAGE = struct.Struct("=16xxB2x2s2s16s16s28xI")
_BYTES_ACKED_OFFSET = 120  # The count of bytes received follows this field.
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"

End = Tuple[bytes, int]  # An end is an address and a port.


class Socket(NamedTuple):
    inode: int  # This is 0 once no process has the socket, as just after it closes.
    is_listening: bool
    here: End
    there: End
    sent: int = 0
    received: int = 0
    is_counted: bool = False  # This says whether `sent` and `received` are known.

    @property
    def is_local(self) -> bool:
        address = self.there[0]
        return address == self.here[0] or (len(address) == 4 and address[0] == 127)


def host_sockets() -> list[Socket]:
    sockets: list[Socket] = []
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError):
            sockets += _ask_kernel(family)
    return sockets


def container_sockets(pid: int) -> Iterator[Socket]:
    """Lists the sockets in that process's network namespace, without byte counts."""
    for table in ("tcp", "tcp6"):
        for line in read_text(f"/proc/{pid}/net/{table}").splitlines()[1:]:
            row = line.split()
            yield Socket(int(row[9]), int(row[3], 16) == _LISTEN, _end(row[1]), _end(row[2]))


def owners_of_sockets(processes: list[Process]) -> dict[int, Process]:
    """Maps each socket's inode to the first process that has it open."""
    owners: dict[int, Process] = {}
    for process in processes:
        for target in open_files(process.pid).values():
            if target.startswith("socket:["):
                owners.setdefault(int(target[8:-1]), process)
    return owners


def read_link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _end(text: str) -> End:
    address, port = text.split(":")
    words = [int(address[start : start + 8], 16) for start in range(0, len(address), 8)]
    return _plain(struct.pack(f"={len(words)}I", *words)), int(port, 16)


def _plain(address: bytes) -> bytes:
    return address[12:] if address.startswith(_IPV4_IN_IPV6) else address


def _ask_kernel(family: int) -> Iterator[Socket]:
    if sys.platform != "linux":
        return
    size = 4 if family == socket.AF_INET else 16
    wanted = 1 << (_INET_DIAG_INFO - 1)
    query = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, wanted, _EVERY_STATE)
    header = struct.pack("=IHH8x", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(2)
        kernel.send(header + query)
        while True:
            for kind, message in _records(kernel.recv(65536), "=IH"):
                # Any other kind is the end of the list, or an error.
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return
                state, our_port, their_port, ours, theirs, inode = _MESSAGE.unpack_from(message)
                here = _plain(ours[:size]), int.from_bytes(our_port, "big")
                there = _plain(theirs[:size]), int.from_bytes(their_port, "big")
                sent, received = _byte_counts(message)
                yield Socket(inode, state == _LISTEN, here, there, sent, received, bool(inode))


def _byte_counts(message: bytes) -> tuple[int, ...]:
    for field, value in _records(message[_MESSAGE.size :], "=HH"):
        if field == _INET_DIAG_INFO and len(value) >= 4 + _BYTES_ACKED_OFFSET + 16:
            return struct.unpack_from("=QQ", value, 4 + _BYTES_ACKED_OFFSET)
    return 0, 0


def _records(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages and their fields both begin with a length and a kind."""
    start = 0
    while start < len(data):
        length, kind = struct.unpack_from(header, data, start)
        yield kind, data[start : start + length]
        start += max((length + 3) & ~3, 4)
