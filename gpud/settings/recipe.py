"""A [recipes.NAME] table of the settings: what to install on a machine or in an image."""

from msgspec import Struct


class Recipe(Struct, frozen=True, kw_only=True):
    base: str = ""  # an image, as `gpud up --image` takes it; empty for the default GPU image
    apt: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    script: str = ""
    check: str = ""
