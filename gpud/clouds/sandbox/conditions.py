"""The faults that have been arranged in the sandbox: full zones, quotas and failing calls."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from gpud.clouds.errors import CloudError
from gpud.clouds.sandbox.state import State
from gpud.util.files import write_atomically

USUAL_GPU_LIMIT = 256

_FILE = "conditions.json"
_ERRORS = {error.__name__: error for error in CloudError.__subclasses__()}


class Fault(Struct, frozen=True):
    error: str  # the name of a `CloudError`
    call: str | None  # a method of `Cloud` or of one of its parts, or None for any


class Increase(Struct):
    region: str
    market: str
    limit: float
    granted_at: float

    @property
    def id(self) -> str:
        return f"{self.region}-{self.market}-{self.limit:g}"


class Conditions(Struct):
    full: set[str] = set()  # regions and zones
    faults: list[Fault] = []
    gpu_limits: dict[str, int] = {}  # by region, for each market
    increases: list[Increase] = []
    grant_delay_s: float = 1

    def gpu_limit(self, region: str, market: str) -> float:
        granted = [
            each.limit
            for each in self.increases
            if (each.region, each.market) == (region, market) and each.granted_at <= time.time()
        ]
        return max([self.gpu_limits.get(region, USUAL_GPU_LIMIT), *granted])

    def fault_for(self, call: str) -> Fault | None:
        return next((fault for fault in self.faults if fault.call in (call, None)), None)


def read_conditions(state: State) -> Conditions:
    try:
        return msgspec.json.decode((state.folder / _FILE).read_bytes(), type=Conditions)
    except (FileNotFoundError, NotADirectoryError):
        return Conditions()


@contextmanager
def changing_conditions(state: State) -> Iterator[Conditions]:
    state.create()
    with state.locked("conditions"):
        conditions = read_conditions(state)
        yield conditions
        write_atomically(state.folder / _FILE, msgspec.json.encode(conditions))


def take_fault(state: State, call: str) -> CloudError | None:
    """Returns the error that this call must raise, if any. Each fault is used once."""
    if read_conditions(state).fault_for(call) is None:
        return None
    with changing_conditions(state) as conditions:
        if (fault := conditions.fault_for(call)) is None:
            return None  # another thread was quicker
        conditions.faults.remove(fault)
    return _ERRORS[fault.error](f"The sandbox was told to fail this {call} with {fault.error}.")
