"""Declares a method of the daemon's socket, with the rules that are applied before it runs."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from msgspec import Struct

# The client's cloud login variables. A method gets them by having a parameter called `login`.
Login = Mapping[str, str]
Params = Mapping[str, Any]

F = TypeVar("F", bound=Callable[..., Any])


def always(params: Params) -> bool:
    return True


def never(params: Params) -> bool:
    return False


class SocketMethod(Struct, frozen=True, kw_only=True):
    """A decorator that puts a method on the socket, under its own name.

    The defaults suit a method that changes an existing machine.
    """

    # Whether a call changes nothing. Any other is refused while another computer is the leader.
    read_only: Callable[[Params], bool] = never
    # Whether it plans or launches a new machine. That waits for a search of the clouds, as the
    # machine may exist already with its record lost.
    creates: bool = False
    # Whether a call that names no machine or image would still be wrong if records were missing.
    needs_records: Callable[[Params], bool] = never
    # When a call waits for lost records to be rebuilt. "if_unknown" spares a call about a machine
    # that has a record. "exempt" also skips the three rules above.
    awaits_recovery: Literal["always", "if_unknown", "never", "exempt"] = "always"
    # An essential method works despite a mistake in the settings or a full disk, as neither may
    # keep anyone from their machine, or from ending its billing.
    essential: bool = False
    # Whether a client of any version may call it, so that any client can replace any daemon.
    any_version: bool = False
    # Whether the call is cancelled if its client hangs up. A stream always is.
    ends_on_hang_up: bool = False

    def __call__(self, function: F) -> F:
        vars(function)["rules"] = self
        return function


class Call(Struct, frozen=True):
    """A request whose parameters have been checked against its method's annotations."""

    rules: SocketMethod
    params: Params
    login: Login
