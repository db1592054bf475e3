import pytest

from tests.real_vm import image


@pytest.fixture(scope="session", autouse=True)
def _built_guest():
    assert image.DISK.exists(), "`make test-vm` builds the guest before it runs these tests"
