"""A Reed-Solomon code over GF(256), computed with XOR alone.

A *strip* of bytes is eight *packets*, which stand for the eight bits of many field elements.
Multiplying all those elements by one weight is then a few XORs of whole packets, which NumPy does
at the speed of the cache.
"""

from __future__ import annotations

import functools
import itertools

import numpy as np

Weights = tuple[int, ...]

MOST_PIECES = 256  # of one stripe, since the field has no more elements
_CACHED_BYTES = 2**15  # one XOR takes this much, so that its three operands stay in the cache

_POWERS = list(
    itertools.accumulate(range(254), lambda x, _: (x << 1) ^ (0x11D if x & 0x80 else 0), initial=1)
)
_LOGARITHMS = {value: power for power, value in enumerate(_POWERS)}


def _times(a: int, b: int) -> int:
    return _POWERS[(_LOGARITHMS[a] + _LOGARITHMS[b]) % 255] if a and b else 0


def _inverse(a: int) -> int:
    return _POWERS[-_LOGARITHMS[a] % 255]


@functools.lru_cache(maxsize=64)
def parity_weights(data: int, parity: int) -> tuple[Weights, ...]:
    """Return, for each piece of parity, the weight of each piece of data."""
    if parity <= 3:  # powers of two take a third of the XORs, and are independent up to three rows
        return tuple(tuple(_POWERS[row * i] for i in range(data)) for row in range(parity))
    return tuple(tuple(_inverse(i ^ (data + row)) for i in range(data)) for row in range(parity))


@functools.lru_cache(maxsize=1024)
def rebuilding_weights(data: int, parity: int, known: tuple[int, ...], wanted: int) -> Weights:
    """Return the weights by which ``data`` pieces in the ``known`` slots add up to a wanted one.

    The slots of data come first, and then those of parity.
    """
    units = [tuple(int(i == slot) for i in range(data)) for slot in range(data)]
    pieces = [*units, *parity_weights(data, parity)]
    rows = [[*pieces[slot], *unit] for slot, unit in zip(known, units)]
    for column in range(data):  # Gauss-Jordan elimination
        pivot = next(i for i in range(column, data) if rows[i][column])
        rows[column], rows[pivot] = rows[pivot], rows[column]
        scale = _inverse(rows[column][column])
        rows[column] = [_times(scale, each) for each in rows[column]]
        for i, row in enumerate(rows):
            if i != column:
                rows[i] = [x ^ _times(row[column], y) for x, y in zip(row, rows[column])]
    return tuple(rows[wanted][data:])


def add_multiple(total: np.ndarray, weight: int, piece: np.ndarray, strip: int) -> None:
    """Add ``weight`` times a piece to the start of ``total``, which is a whole number of strips."""
    if weight == 1:
        total[: len(piece)] ^= piece
        return
    whole = len(piece) - len(piece) % strip
    _add_strips(total[:whole], weight, piece[:whole], strip)
    if whole < len(piece):
        last = np.zeros(strip, np.uint8)
        last[: len(piece) - whole] = piece[whole:]
        _add_strips(total[whole : whole + strip], weight, last, strip)


def _add_strips(total: np.ndarray, weight: int, piece: np.ndarray, strip: int) -> None:
    packet, xors = strip // 8, _xors(weight)
    total, piece = total.reshape(-1, 8, packet), piece.reshape(-1, 8, packet)
    step = max(1, _CACHED_BYTES // packet)
    for start in range(0, len(piece), step):
        sources = list(piece[start : start + step].swapaxes(0, 1))
        targets = list(total[start : start + step].swapaxes(0, 1))
        for source, target in xors:
            np.bitwise_xor(targets[target], sources[source], out=targets[target])


@functools.cache
def _xors(weight: int) -> list[tuple[int, int]]:
    """Return which bits of an element go into which bits of its product with this weight."""
    bits = itertools.product(range(8), repeat=2)
    return [
        (source, target) for source, target in bits if _times(weight, 1 << source) >> target & 1
    ]
