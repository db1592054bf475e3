import pytest

from tests.support.clouds import CLOUDS, gpud_on


@pytest.fixture(params=CLOUDS)
def cloud(request, tmp_path):
    with gpud_on(tmp_path, request.param) as (only,):
        yield only


@pytest.fixture
def on_aws(tmp_path):
    with gpud_on(tmp_path, "aws") as (only,):
        yield only
