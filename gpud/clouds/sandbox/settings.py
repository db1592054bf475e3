"""The [clouds.sandbox] table of the settings."""

from gpud.clouds.settings import RegionSettings


class SandboxSettings(RegionSettings, frozen=True, kw_only=True):
    PATHS = ("catalog",)

    catalog: str = ""  # the path of a price list to sell from; absolute once loaded
