from tests.clouds.specs import OWNER

REGION = "us-central1"


def offer_of(cloud, instance_type, market="spot", region=REGION):
    wanted = instance_type, market
    return next(o for o in cloud.pricing.offers(region) if (o.instance_type, o.market) == wanted)


def finding(cloud, topic):
    [found] = [each for each in cloud.checks.run_checks(REGION, OWNER) if each.topic == topic]
    return found


def last_call(gcp, operation):
    return [call for call in gcp.calls if call.operation == operation][-1]
