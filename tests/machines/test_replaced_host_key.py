"""A first boot in which the cloud's agent replaces the host key that was first reported."""

import math

import pytest

from tests.simulation.cloud import new_host_key


@pytest.mark.parametrize(("stale_readings", "is_ready"), [(3, True), (math.inf, False)])
def test_only_a_key_that_the_cloud_then_reports_is_taken(lab, stale_readings, is_ready):
    replaced, present, readings = new_host_key(), lab.cloud.host_keys, []

    def host_keys(instance):
        readings.append(instance)
        return [replaced] if len(readings) <= stale_readings else present(instance)

    lab.cloud.host_keys = host_keys
    view = lab.up()
    assert (view["guarded"], "host key" in (view["failure"] or "")) == (is_ready, not is_ready)
