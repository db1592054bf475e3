import json

import pytest
from google.api_core.exceptions import Unauthorized
from google.auth.credentials import AnonymousCredentials

from gpud.clouds.gcp import sdk
from gpud.clouds.gcp.api import COMPUTE_VERSION
from tests.clouds.driving import delete_all, launch_running, saved_image
from tests.clouds.gcp.shortcuts import REGION
from tests.clouds.specs import new_tags

_VM = {"zone": "us-central1-a", "instance": "lab"}
_LABELS = {"labels": {"team": "vision"}, "label_fingerprint": "AAAA"}


@pytest.mark.parametrize(
    ("method", "naming", "path", "body", "fields"),
    [
        ("Instances.stop_unary", _VM, "zones/us-central1-a/instances/lab", None, {}),
        (
            "Instances.set_disk_auto_delete_unary",
            _VM,
            "zones/us-central1-a/instances/lab",
            None,
            {"auto_delete": False, "device_name": "boot"},
        ),
        ("Disks.aggregated_list", {}, "disks", None, {"filter": 'name eq "a.*"'}),
        ("Images.get_from_family", {"family": "f"}, "global/images/family/f", None, {}),
        (
            "Images.set_labels_unary",
            {"resource": "i", "global_set_labels_request_resource": _LABELS},
            "global/images/i",
            _LABELS,
            {},
        ),
    ],
)
def test_a_request_is_the_one_that_the_sdk_sends(gcp, method, naming, path, body, fields):
    from google.cloud import compute_v1  # It takes a second, which every worker would pay.

    kind, verb = method.split(".")
    endpoint, project = gcp.endpoints["compute_url"], gcp.account
    client = getattr(compute_v1, f"{kind}Client")(
        credentials=AnonymousCredentials(), client_options={"api_endpoint": endpoint}
    )
    with pytest.raises((Unauthorized, ValueError)):  # it has no login, and cannot get one
        getattr(client, verb)({"project": project, **naming, **fields})
    sent = gcp.calls[-1]
    verb = verb.removesuffix("_unary")
    built = sdk.build(endpoint, verb, f"projects/{project}/{path}", body, **fields)
    assert built.url == f"{endpoint}/compute/v1/{sent.path}"
    assert (dict(built.query), json.loads(built.body or "null")) == (sent.query, sent.body)


def test_every_call_to_compute_engine_names_the_pinned_version(gcp, cloud, offer):
    saved_image(cloud, launch_running(cloud, offer), offer.arch, new_tags())
    cloud.quotas.read_quotas(REGION)
    delete_all(cloud, REGION)
    calls = [each for each in gcp.calls if "project" in each.places and "quota" not in each.path]
    assert {each.version for each in calls} == {COMPUTE_VERSION}
