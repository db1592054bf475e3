"""The provider of `ssh://` boxes."""

import pytest

from gpud.clouds.errors import Unsupported
from gpud.clouds.registry import CloudTables, open_cloud
from gpud.home import Home


def test_it_opens_with_no_table_and_never_lists_a_box_as_gone(tmp_path):
    cloud = open_cloud("ssh", CloudTables(), Home(tmp_path), {})
    assert (cloud.account(), cloud.regions(), cloud.images) == ("", [], None)
    for listing in (cloud.instances, cloud.resources):
        with pytest.raises(Unsupported, match="only over SSH"):
            listing("", "ada")
