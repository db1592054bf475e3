"""[clouds.sandbox]"""

from gpud.clouds.settings import RegionSettings


class SandboxSettings(RegionSettings, frozen=True, kw_only=True):
    PATHS = ("catalog",)

    catalog: str = ""  # absolute once loaded
