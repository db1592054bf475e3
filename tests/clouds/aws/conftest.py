import pytest

from gpud.clouds.aws.cloud import AwsCloud
from gpud.clouds.aws.settings import AwsSettings
from tests.clouds.aws.shortcuts import REGION, cheapest
from tests.emulators.aws.fixtures import aws  # noqa: F401


@pytest.fixture
def open_cloud(aws, tmp_path):  # noqa: F811
    """Opens the adapter as a new daemon would, on the same folder each time."""

    def open_with(variables=None, **settings):
        files = {
            "AWS_CONFIG_FILE": str(tmp_path / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
        }
        return AwsCloud(AwsSettings(**settings), tmp_path / "aws", (variables or aws.login) | files)

    return open_with


@pytest.fixture
def cloud(open_cloud):
    return open_cloud()


@pytest.fixture
def market():
    return "spot"


@pytest.fixture
def offer(cloud, market):
    return cheapest(cloud.pricing.offers(REGION), "g6.xlarge", market)
