"""A node's place in its group, and the variables and files that tell programs of it."""

from __future__ import annotations

import fcntl
import os
import socket
import sys
from contextlib import suppress
from typing import NamedTuple, Sequence

# This is in the working folder, the only one that a container is sure to share with its node.
FOLDER = ".gpud-node"
HOSTFILE = f"{FOLDER}/hostfile"
_SIOCGIFADDR = 0x8915 if sys.platform == "linux" else 0xC0206921


class Layout(NamedTuple):
    rank: int
    addresses: Sequence[str]
    port: int  # The nodes connect to this port, and the program gets the next.
    secret: str
    launcher: str
    per_node: int

    @property
    def nodes(self) -> int:
        return len(self.addresses)

    @property
    def shares_a_host(self) -> bool:
        return len(set(self.addresses)) < self.nodes

    @property
    def leader_address(self) -> tuple[str, int]:
        return self.addresses[0], self.port

    @property
    def interface(self) -> str:
        """The network interface whose first address is this node's private one, or else ""."""
        address = socket.inet_aton(self.addresses[self.rank])
        with socket.socket(type=socket.SOCK_DGRAM) as asker:
            for _, name in socket.if_nameindex():
                with suppress(OSError):
                    reply = fcntl.ioctl(asker, _SIOCGIFADDR, name.encode().ljust(256, b"\0"))
                    if reply[20:24] == address:
                        return name
        return ""

    def write_hosts(self, path: str, hosts: Sequence[str]) -> None:
        with open(path, "w") as file:
            file.writelines(f"{host} slots={self.per_node}\n" for host in hosts)

    def variables(self) -> dict[str, str]:
        facts = {
            "GPUD_NODE_RANK": self.rank,
            "GPUD_NODES": self.nodes,
            "GPUD_PER_NODE": self.per_node,
            "GPUD_ADDRESSES": ",".join(self.addresses),
            "GPUD_HOSTFILE": os.path.abspath(HOSTFILE),
            "MASTER_ADDR": self.addresses[0],
            "MASTER_PORT": self.port + 1,
            "NODE_RANK": self.rank,
            # These are torchrun's defaults, even where a script of the user's starts it.
            "PET_NNODES": self.nodes,
            "PET_NODE_RANK": self.rank,
            "PET_NPROC_PER_NODE": self.per_node,
            "PET_MASTER_ADDR": self.addresses[0],
            "PET_MASTER_PORT": self.port + 1,
        }
        preferences = {"PYTHONUNBUFFERED": "1"}
        if interface := self.interface:
            preferences.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=f"={interface}")
        return {**unless_set(preferences), **{name: str(fact) for name, fact in facts.items()}}


def unless_set(variables: dict[str, str]) -> dict[str, str]:
    """Gives the variables, each with the job's own value if it has set one."""
    return {name: os.environ.get(name, value) for name, value in variables.items()}
