from tests.images.test_images import build
from tests.simulation.lab import HOUR


def test_a_build_that_fails_names_the_stage(lab):
    lab.cloud.setup = "failed"
    build(lab)
    lab.wait_for("removed", "builder", HOUR)
    [image] = lab.images()
    assert image["failure"].endswith("its set-up failed: pip")
