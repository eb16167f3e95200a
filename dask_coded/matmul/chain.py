"""Find the order in which a chain of matrices takes the least arithmetic."""

from __future__ import annotations

from collections.abc import Sequence


def splits(sides: Sequence[int]) -> dict[tuple[int, int], int]:
    """Return where best to split each run. Matrix i is ``sides[i]`` by ``sides[i + 1]``."""
    count = len(sides) - 1
    costs, best = {(start, start + 1): 0 for start in range(count)}, {}
    for length in range(2, count + 1):
        for start, stop in zip(range(count), range(length, count + 1)):
            costs[start, stop], best[start, stop] = min(
                (costs[start, at] + costs[at, stop] + sides[start] * sides[at] * sides[stop], at)
                for at in range(start + 1, stop)
            )
    return best
