"""Finds names that differ at the source but not at the destination, such as `a` and `A`."""

import unicodedata
from collections.abc import Callable, Collection


def find_collisions(
    new: list[str], destination: Collection[str], folding: Callable[[], tuple[bool, bool]]
) -> dict[str, str]:
    """Maps each new name that cannot be written to the name that it would overwrite.

    `folding` probes the destination's file system, so it is called only if that could matter.
    """
    if not new or not _collisions(new, destination, True, True):
        return {}
    return _collisions(sorted(new), destination, *folding())


def _collisions(
    new: list[str], present: Collection[str], folds_case: bool, folds_accents: bool
) -> dict[str, str]:
    def folded(name: str) -> str:
        name = unicodedata.normalize("NFD", name) if folds_accents else name
        return name.casefold() if folds_case else name

    holders = {folded(name): name for name in present}
    return {
        name: holder for name in new if (holder := holders.setdefault(folded(name), name)) != name
    }
