from tests.machines.conftest import lab  # noqa: F401
