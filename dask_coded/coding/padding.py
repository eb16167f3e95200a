"""Where blocks lie along an axis whose length the cuts do not divide."""

from __future__ import annotations

from functools import lru_cache


@lru_cache(maxsize=256)
def spans(length: int, cuts: tuple[int, ...]) -> tuple[int, tuple[slice, ...]]:
    """Return the padded size of a block, and the part of the axis that each block holds.

    Every cut pads the blocks that the one before it left, each on its own.

    >>> size, parts = spans(10, (2, 2))
    >>> size, [(part.start, part.stop) for part in parts]
    (3, [(0, 3), (3, 5), (5, 8), (8, 10)])
    """
    size, bounds = length, [(0, length)]
    for count in cuts:
        size = -(-size // count)
        bounds = [
            (min(start + part * size, stop), min(start + (part + 1) * size, stop))
            for start, stop in bounds
            for part in range(count)
        ]
    return size, tuple(slice(*bound) for bound in bounds)
