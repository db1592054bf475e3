import math

import requests

from gpud.clouds.aws.cloud import AwsCloud
from gpud.clouds.aws.settings import AwsSettings
from tests.clouds.aws.shortcuts import REGION, cheapest
from tests.clouds.driving import find, launch_running, wait_for
from tests.emulators.aws.fixtures import aws  # noqa: F401


def test_an_interruption_is_announced_to_a_token_s_holder_before_the_stop(aws, tmp_path):  # noqa: F811
    cloud = AwsCloud(AwsSettings(), tmp_path, aws.login)
    running = launch_running(cloud, cheapest(cloud.pricing.offers(REGION), "g6.xlarge"))
    base = aws.instance(running.id).guest.metadata_url
    token_url, url = f"{base}/latest/api/token", f"{base}/latest/meta-data/spot/instance-action"
    with requests.Session() as http:
        http.trust_env = False
        assert (http.get(url).status_code, http.put(token_url).status_code) == (401, 400)
        token = http.put(token_url, headers={"X-aws-ec2-metadata-token-ttl-seconds": "600"}).text
        http.headers["X-aws-ec2-metadata-token"] = token
        assert http.get(url).status_code == 404
        aws.delays.notice = math.inf

        aws.interrupt(running.id)

        assert http.get(url).json()["action"] == "stop"
    assert find(cloud, running).state == "running"
    aws.delays.notice = 0
    assert wait_for(cloud, running, "stopped").cause == "preempted"
