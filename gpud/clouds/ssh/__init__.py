"""Boxes: machines that the user adopts as `ssh://HOST`, and that no cloud's API knows."""

from gpud.providers import Provider

PROVIDER = Provider(
    name="ssh",
    cloud="cloud.SshCloud",
    reports_state=False,
    controls_power=False,
    manages_keys=False,
    is_priced=False,
)
