"""Each cloud in turn, for the files of the contract suite."""

import pytest

from tests.clouds.driving import cheapest
from tests.clouds.harnesses import CLOUDS, harness_for

SLOW = {"aws": pytest.mark.slow}  # moto takes longer than the other three together.


@pytest.fixture(params=[pytest.param(x, marks=SLOW.get(x, ())) for x in CLOUDS])
def harness(request, tmp_path):
    with harness_for(request.param, tmp_path) as harness:
        yield harness


@pytest.fixture
def cloud(harness):
    return harness.open()


@pytest.fixture
def market():
    return "spot"


@pytest.fixture
def offer(harness, cloud, market):
    return cheapest(cloud.pricing.offers(harness.region), harness.gpu, market)
