"""The optional parts of a `Cloud`: one that is missing, and those of a read-only cloud."""

import pytest

from gpud.clouds.errors import CloudError, Unsupported
from gpud.clouds.interface import Cloud
from gpud.runtime.leader import _ReadOnly
from tests.simulation.cloud import FakeCloud


@pytest.fixture
def fake():
    return FakeCloud(lambda: 0)


def test_a_provider_needs_only_ten_methods():
    assert len(Cloud.__abstractmethods__) == 10


def test_a_feature_that_needs_a_missing_part_says_so(fake):
    fake.peers = None
    assert fake.required.images is fake.images
    with pytest.raises(Unsupported, match="sandbox provider does not support jobs on several"):
        fake.required.peers.allow_peers(None, [])


def test_a_read_only_cloud_refuses_all_that_is_not_known_to_read(fake):
    fake.checks, fake.new_method = None, lambda: None
    watched = _ReadOnly(fake)
    assert watched.required.pricing.offers("east") and watched.checks is None
    for holder in (watched, watched.images, watched.required.images):
        for method in ("launch", "delete", "save_disk", "write_memo", "adopt", "new_method"):
            with pytest.raises(CloudError):
                getattr(holder, method)
