from gpud.clouds.aws.calls import CALLS
from tests.clouds.aws.shortcuts import REGION
from tests.clouds.specs import OWNER


def examine(cloud):
    return {finding.topic: finding for finding in cloud.checks.run_checks(REGION, OWNER)}


def faults(findings):
    return {topic: each.is_fine for topic, each in findings.items() if not each.is_fine}


def test_every_ec2_call_has_a_dry_run_and_the_rest_only_read(aws, cloud):
    findings = examine(cloud)
    assert faults(findings) == {}
    assert {c.operation for c in aws.calls if c.params.get("DryRun")} == set(CALLS["ec2"])
    real = {call.operation for call in aws.calls if not call.params.get("DryRun")}
    assert all(name.startswith(("Describe", "Get")) for name in real)
    assert "with no price: g4dn.12xlarge spot" in findings["prices"].detail


def test_each_missing_permission_is_named_and_an_objection_is_no_verdict(aws, cloud):
    aws.fail("StopInstances", "InvalidInstanceID.NotFound", 400)
    assert "No verdict could be had on StopInstances." in examine(cloud)["permissions"].detail
    for call in ("ModifyVolume", "RunInstances"):
        aws.fail(call, "UnauthorizedOperation", 403)
    findings = examine(cloud)
    assert faults(findings) == {"permissions": False, "self-stop": None}
    assert "not use ec2:ModifyVolume, ec2:RunInstances." in findings["permissions"].detail
    assert "docs/permissions/aws.json" in findings["permissions"].fix


def test_one_fault_hides_no_other(aws, cloud):
    aws.region(REGION).network.has_default_vpc = False
    aws.conditions.quotas.update({(REGION, "spot"): 0, (REGION, "on-demand"): 0})
    aws.fail("GetParameter", "ParameterNotFound", 400)
    aws.fail("GetProducts", "AccessDeniedException", 400)
    findings = examine(cloud)
    assert faults(findings) == {
        **dict.fromkeys(["network", "image", "quota", "prices"], False),
        **dict.fromkeys(["permissions", "self-stop"], None),
    }
    assert "`networks`" in findings["network"].detail
    assert findings["quota"].fix.startswith("gpud quota request")


def test_an_expired_login_is_the_only_finding(aws, cloud):
    aws.keys.is_expired = True
    [finding] = cloud.checks.run_checks(REGION, OWNER)
    assert (finding.topic, finding.is_fine) == ("login", False)
    assert "aws configure" in finding.detail
