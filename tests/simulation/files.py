"""Files on a `FakeCloud`'s disks, the guard's inventory of them, and their copies at home."""

from dataclasses import dataclass

from gpud.remote.inventory_messages import Files, Inventory
from gpud.sync.model import Report

OUTGOING = "/var/lib/gpud/outgoing"


@dataclass
class File:
    size: int
    written_ns: int
    machine: str
    job: str | None  # the key of the job that wrote it in its own folder
    is_output: bool


class FakeFiles:
    """All that the guard remembers is in a disk's contents, and so travels with its copies."""

    def __init__(self, cloud):
        self.written = {}  # by name
        self.at_home = set()
        self.pulled = set()  # outputs
        self._cloud = cloud
        self._gathered = {}  # by the machine's name

    def write(self, vm, size=1000, job=None, is_output=False):
        name = f"file-{len(self.written)}"
        self.written[name] = File(size, self._now_ns(), vm.spec.tags.machine_id, job, is_output)
        self._cloud.contents[vm.disk].add(name)
        return name

    def exists(self, name):
        return name in self.at_home | self.pulled or bool(self._cloud.holds(name))

    def is_set_up(self, vm):
        return ("baseline", vm.spec.tags.machine_id) in self._cloud.contents[vm.disk]

    def erase(self, vm, key):
        self._cloud.contents[vm.disk] -= {x for x, file in self.written.items() if file.job == key}

    def answer(self, vm, question):
        disk = self._cloud.contents[vm.disk]
        new = {x: file for x, file in self.written.items() if x in disk and ("old", x) not in disk}
        if question.action == "begin" and not self.is_set_up(vm):
            disk |= {("baseline", question.machine), *(("old", name) for name in new)}
        elif question.action == "settle":
            disk |= {("old", x) for x, file in new.items() if file.written_ns < question.until_ns}
        if question.action not in ("list", "gather"):
            return Inventory(id=1)
        if not self.is_set_up(vm):
            return Inventory(id=1, problem="it has no record of when it was set up")
        sizes = {
            name: file.size
            for name, file in new.items()
            if not (file.job == question.job and (question.discards or file.is_output))
        }
        named = tuple(sizes.items())[:5]
        files = Files(len(sizes), sum(sizes.values()), named, tuple(dict(named)), len(sizes))
        is_gathered = question.action == "gather" and sizes and files.bytes <= 10**9
        if is_gathered:
            self._gathered[vm.spec.tags.machine_name] = set(sizes)
        gathered = OUTGOING if is_gathered else None
        return Inventory(id=1, files=files, taken_ns=self._now_ns(), gathered=gathered)

    def fetch(self, machine):
        self.at_home |= self._gathered[machine]
        return Report(unchanged=len(self._gathered[machine]))

    def pull(self, vm, key):
        outputs = {x for x, file in self.written.items() if file.job == key and file.is_output}
        self.pulled |= outputs & self._cloud.contents[vm.disk]

    def _now_ns(self):
        return int(self._cloud.clock() * 1e9)
