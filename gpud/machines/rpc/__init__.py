"""The socket methods for machines."""

from gpud.machines.reconciler import Reconciler


class Api:
    """The base of a group of socket methods that work on the machines."""

    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._services = reconciler.services
