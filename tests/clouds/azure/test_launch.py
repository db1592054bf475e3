import base64

import pytest

from gpud.clouds.azure import launch
from gpud.clouds.errors import Invalid, NoCapacity, OutcomeUnknown, QuotaExceeded, Throttled
from tests.clouds.azure.shortcuts import CREATE, REGION, T4, kinds, pick, writes
from tests.clouds.driving import delete_all, find, launch_running, wait_for
from tests.clouds.specs import OWNER, new_spec, new_tags

LASTING = ["networksecuritygroups", "virtualnetworks"]
NEEDED_PROVIDERS = {"microsoft.compute", "microsoft.managedidentity", "microsoft.network"}


def storage_of(azure, instance):
    return azure.instance(instance.id).record["properties"]["storageProfile"]


def test_a_spot_vm_is_deallocated_on_eviction_and_never_for_its_price(azure, cloud, offer):
    properties = azure.instance(cloud.launch(new_spec(offer)).id).record["properties"]
    assert (properties["evictionPolicy"], properties["billingProfile"]) == (
        "Deallocate",
        {"maxPrice": -1},
    )
    assert azure.access.secret not in base64.b64decode(properties["userData"]).decode()


def test_scenario_10_a_launch_refused_after_its_address_was_made_leaves_nothing(
    azure, cloud, offer
):
    azure.conditions.full.add(offer.zone)
    azure.delays.operation = azure.delays.allocation = 0.05
    with pytest.raises(NoCapacity, match="ZonalAllocationFailed"):
        cloud.launch(new_spec(offer))
    azure.hurry()
    assert kinds(azure.leftovers()) == LASTING
    delete_all(cloud, REGION)
    assert azure.leftovers() == []


def test_no_address_left_is_a_quota_and_leaves_nothing(azure, cloud, offer):
    azure.conditions.most_addresses = 0
    with pytest.raises(QuotaExceeded, match="PublicIPCountLimitReached"):
        cloud.launch(new_spec(offer))
    assert kinds(azure.leftovers()) == LASTING


def test_a_failed_vm_that_cannot_be_deleted_is_in_doubt_and_listed(azure, cloud, offer):
    azure.conditions.full.add(REGION)
    azure.throttle("virtualMachines/delete")
    with pytest.raises(OutcomeUnknown):
        cloud.launch(new_spec(offer))
    assert {each.id for each in cloud.resources(REGION, OWNER)} == set(azure.leftovers())


def test_a_late_allocation_failure_is_listed_as_gone(azure, cloud, offer, monkeypatch):
    monkeypatch.setattr(launch, "VERDICT_WAIT_S", 0)
    azure.conditions.full.add(REGION)
    azure.delays.allocation = 3600
    launched = cloud.launch(new_spec(offer))
    assert launched.state == find(cloud, launched).state == "starting"
    azure.hurry()
    assert wait_for(cloud, launched, "gone").cause == "no_capacity"
    delete_all(cloud, REGION)
    assert azure.leftovers() == []


def test_losing_sight_of_an_accepted_launch_is_no_refusal(azure, cloud, offer):
    cloud.launch(new_spec(offer))  # after which the network needs no waiting for
    azure.throttle("locations/operations/read")
    assert cloud.launch(new_spec(offer)).state == "starting"


def test_a_disk_is_tagged_before_its_vm_goes_even_if_the_launch_was_cut_short(azure, cloud, offer):
    spec = new_spec(offer)
    azure.lose_reply(CREATE)
    with pytest.raises(OutcomeUnknown):
        cloud.launch(spec)
    delete_all(cloud, REGION, kinds=["instance"])
    assert [each.tags for each in cloud.resources(REGION, OWNER) if each.kind == "disk"] == [
        spec.tags
    ]


def test_a_size_without_premium_storage_gets_a_standard_disk(azure, cloud):
    azure.catalog.sizes[T4].takes_premium_disk = False
    instance = launch_running(cloud, pick(cloud))
    assert azure.instance(instance.id).disk["sku"]["name"] == "StandardSSD_LRS"


def test_an_nvme_size_is_told_so(azure, cloud):
    instance = launch_running(cloud, pick(cloud, "Standard_NC144ds_xl_RTXPRO6000BSE_v6"))
    assert storage_of(azure, instance)["diskControllerType"] == "NVMe"


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_an_a10_gets_plain_ubuntu_and_the_grid_driver_once(azure, cloud, open_cloud, is_cut_short):
    spec = new_spec(pick(cloud, "Standard_NV36ads_A10_v5"))
    if is_cut_short:
        azure.lose_reply(CREATE)
        with pytest.raises(OutcomeUnknown):
            cloud.launch(spec)
    running = wait_for(cloud, cloud.launch(spec), "running")
    assert open_cloud().host_keys(running) == cloud.host_keys(running) != []
    assert storage_of(azure, running)["imageReference"]["publisher"] == "Canonical"
    extensions = azure.instance(running.id).record["resources"]
    assert [each["properties"]["type"] for each in extensions] == ["NvidiaGpuDriverLinux"]
    assert cloud.images.save_disk(REGION, running.disk_id, "x86_64", new_tags()).driver == "grid"


@pytest.mark.parametrize(
    ("size", "changes", "words"),
    [
        (
            "Standard_NC24ads_A100_v4",
            {"image_id": "Canonical:ubuntu-24_04-lts:server-gen1:latest"},
            "generation V1",
        ),
        (
            "Standard_NC144ds_xl_RTXPRO6000BSE_v6",
            {"image_id": "microsoft-dsvm:ubuntu-2204:2204-gen2:latest"},
            "NVMe",
        ),
        (T4, {"free_disk_gb": 5000}, "4095 GB"),
    ],
)
def test_what_cannot_boot_is_refused_before_anything_is_made(azure, cloud, size, changes, words):
    with pytest.raises(Invalid, match=words):
        cloud.launch(new_spec(pick(cloud, size), **changes))
    assert writes(azure) == []


def test_a_region_without_zones_and_an_awkward_name_launch(cloud):
    offer = pick(cloud, region="westcentralus")
    tags = new_tags(machine="my_very_long_machine_name-2")
    assert launch_running(cloud, offer, tags).zone == "westcentralus"


def test_a_machine_is_still_found_after_the_resource_group_is_changed(cloud, open_cloud, offer):
    running = launch_running(cloud, offer)
    assert find(open_cloud(resource_group="another"), running) == running


def test_a_new_subscription_s_providers_are_registered_by_its_first_launch(azure, cloud, offer):
    azure.conditions.unregistered |= {*NEEDED_PROVIDERS, "microsoft.devtestlab"}
    azure.delays.registration = 60
    assert cloud.checks.run_checks(REGION, OWNER) and writes(azure) == []
    for _ in range(2):
        with pytest.raises(Throttled, match="registering"):
            cloud.launch(new_spec(offer))
    azure.hurry()
    assert launch_running(cloud, offer)
    assert azure.conditions.unregistered == {"microsoft.devtestlab"}


def test_a_login_that_may_not_register_providers_gets_one_command_for_all(azure, cloud, offer):
    azure.conditions.unregistered |= NEEDED_PROVIDERS
    azure.confine("gpud", {"actions": ["*"]})
    command = " && ".join(
        f"az provider register --namespace Microsoft.{name}"
        for name in ("Compute", "Network", "ManagedIdentity")
    )
    with pytest.raises(Invalid, match=command):
        cloud.launch(new_spec(offer))
    assert command in [each.fix for each in cloud.checks.run_checks(REGION, OWNER)]


def test_an_operation_is_also_followed_by_its_location_alone(azure, cloud, offer):
    azure.conditions.gives_only_locations = True
    azure.delays.operation = 0.1  # a VM is refused until its network is ready
    assert launch_running(cloud, offer)


@pytest.mark.parametrize("size", ["Standard_NV6ads_A10_v5", "Standard_NC144ds_xl_RTXPRO6000BSE_v6"])
def test_the_grid_driver_is_one_that_the_gpu_runs(azure, cloud, size):
    [extension] = azure.instance(cloud.launch(new_spec(pick(cloud, size))).id).record["resources"]
    assert extension["properties"]["provisioningState"] == "Succeeded"
