"""Finds whether files of the same size hold the same bytes, reading as little as possible."""

from collections.abc import Callable, Sequence

from gpud.sync.side import Side
from gpud.vm.sync.entries import MIB, Entry, Outcome, count_parts, part_size_for
from gpud.vm.sync.threads import in_parallel

_OTHER_TOOLS_PARTS = (8 * MIB, 5 * MIB)  # The aws cli and rclone upload in parts of these sizes.

Pair = tuple[Entry, Entry]


def same_contents(
    sides: tuple[Side, Side],
    pairs: Sequence[Pair],
    before_reading: Callable[[int, Side], None] | None,
) -> list[bool]:
    """Without `before_reading`, a bucket is not read, and a pair in doubt counts as different."""
    listed = [index for index, pair in enumerate(pairs) if _listed_part_size(sides, pair) >= 0]
    same = set(_matching(sides, pairs, listed, by_listing=True))
    if before_reading and (buckets := [side for side in sides if side.is_bucket]):
        # An encrypted object's ETag only looks like an MD5, so a mismatch proves nothing.
        rest = [index for index in range(len(pairs)) if index not in same]
        for bucket in buckets:
            before_reading(sum(pairs[index][0].size for index in rest), bucket)
        same.update(_matching(sides, pairs, rest, by_listing=False))
    return [index in same for index in range(len(pairs))]


def _listed_part_size(sides: tuple[Side, Side], pair: Pair) -> int:
    """Returns the part size that reproduces a listed ETag: 0 for a plain MD5, or -1 for none."""
    digests = [entry.detail for side, entry in zip(sides, pair, strict=True) if side.is_bucket]
    if not all(digests):
        return -1
    if len(digests) != 1 or "-" not in digests[0]:
        return 0
    size, parts = pair[0].size, int(digests[0].partition("-")[2])
    likely = (part_size_for(size), *_OTHER_TOOLS_PARTS)
    return next((each for each in likely if count_parts(size, each) == parts), -1)


def _matching(
    sides: tuple[Side, Side], pairs: Sequence[Pair], indexes: list[int], by_listing: bool
) -> list[int]:
    part_sizes = [_listed_part_size(sides, pairs[index]) if by_listing else 0 for index in indexes]

    def digests(which: int) -> Sequence[Outcome[str]]:
        entries = [pairs[index][which] for index in indexes]
        if by_listing and sides[which].is_bucket:
            return [entry.detail for entry in entries]
        return sides[which].digests(list(zip(entries, part_sizes, strict=True)))

    ours, theirs = in_parallel(digests, (0, 1), 2) if indexes else ([], [])
    return [index for index, a, b in zip(indexes, ours, theirs, strict=True) if a == b]
