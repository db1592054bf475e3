import pytest

from gpud.clouds.errors import Invalid
from tests.clouds.azure.shortcuts import REGION
from tests.clouds.driving import delete_all, launch_running, stop_fully, wait_for
from tests.emulators.azure import versions


def test_a_stopped_vm_is_listed_and_resumes(cloud, offer):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    assert stopped.disk_gb
    cloud.start(stopped)
    assert wait_for(cloud, stopped, "running").disk_id == stopped.disk_id


def test_a_removal_leaves_nothing_and_every_compute_call_has_the_sdk_s_version(azure, cloud, offer):
    launch_running(cloud, offer)
    cloud.quotas.read_quotas(REGION)
    delete_all(cloud, REGION)
    assert azure.leftovers() == []
    for call in azure.calls:
        if call.action.startswith("microsoft.compute/"):
            assert call.query["api-version"] == versions.versions_for(call.action)[-1], call


def test_a_version_that_a_cloud_lacks_is_named(cloud, offer, monkeypatch):
    monkeypatch.setitem(versions.VERSIONS, "microsoft.compute/disks", ("2023-10-02",))
    with pytest.raises(Invalid, match="NoRegisteredProviderFound") as refusal:
        launch_running(cloud, offer)
    assert "az provider register" not in str(refusal.value)
