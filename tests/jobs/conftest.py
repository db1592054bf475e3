from tests.machines.conftest import lab

__all__ = ["lab"]
