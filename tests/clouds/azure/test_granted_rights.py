from tests.clouds.azure.shortcuts import pick
from tests.emulators.azure.access import CONTRIBUTOR


def test_repricing_an_unfit_offer_reads_the_login_s_rights_again(azure, open_cloud):
    granted = list(azure.user.grants)
    azure.confine("lab", CONTRIBUTOR)
    cloud = open_cloud(resource_group="lab")
    offer = pick(cloud)
    assert all("may not assign roles" in each.unfit for each in cloud.pricing.reprice(offer))
    azure.user.grants[:] = granted
    assert [each.unfit for each in cloud.pricing.reprice(offer) if each.zone == offer.zone] == [
        None
    ]
