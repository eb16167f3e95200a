"""Weighted sums of a stripe's rows, by which a product goes on without a late worker.

A mixture rounds, so nothing is ever rebuilt from one. A late piece's product is recovered from the
products of the other pieces and of the mixtures, and is used only if a bound shows that each entry
is within ``tol * (abs(piece) @ abs(operand))``.

All products here are ``piece @ operand``. For a sum across rows, the pieces are transposed.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

NARROWEST = 64  # columns. The sizes of narrower rows would take as much memory as their mixtures
_STRIP = 2**15  # entries that stay in the cache while they are measured and mixed
_ROUNDINGS = 4  # of mixing, multiplying and solving, in units of the norms of row and operand


class RowSizes(NamedTuple):
    """The sum and the largest of the absolute values in each row of a piece."""

    total: np.ndarray
    peak: np.ndarray


def suits(dtype: np.dtype, widths: Sequence[float]) -> bool:
    """Return whether a dense matrix gets mixtures. ``widths`` are those of its chunks."""
    return dtype.char in "fdFD" and len(widths) == 1 and widths[0] >= NARROWEST


@functools.lru_cache(maxsize=64)
def weights(data: int, mixtures: int) -> np.ndarray:
    """Return, for each mixture, the weight of each piece. None is small; the first are ones."""
    angles = np.outer(np.arange(mixtures), np.arange(data) + 0.3) * np.pi / data
    return (np.cos(angles) + np.copysign(0.5, np.cos(angles))) / 1.5


@np.errstate(all="ignore")
def add(mixtures: Sequence[np.ndarray], factors: np.ndarray, piece: np.ndarray) -> list[RowSizes]:
    """Add a multiple of a piece to each mixture. Return the sizes of its rows, and its columns."""
    rows, columns = (RowSizes(*np.zeros((2, n), piece.real.dtype)) for n in piece.shape)
    step = min(len(piece), max(1, _STRIP // piece.shape[1]))
    ones = np.ones(max(step, piece.shape[1]), piece.real.dtype)
    # A worker's allocator would map fresh memory for each temporary, which costs more than its use.
    scratch = np.empty((step, piece.shape[1]), piece.dtype)
    for start in range(0, len(piece), step):
        part = slice(start, min(start + step, len(piece)))
        strip, spare = piece[part], scratch[: part.stop - start]
        for mixture, factor in zip(mixtures, factors.tolist()):
            mixture[part] += strip if factor == 1 else np.multiply(strip, factor, out=spare)
        sizes = np.abs(strip, out=spare.real)
        rows.total[part], rows.peak[part] = sizes @ ones[: piece.shape[1]], sizes.max(axis=1)
        columns.total[:] += ones[: len(strip)] @ sizes
        np.maximum(columns.peak, sizes.max(axis=0), out=columns.peak)
    return [rows, columns]


@np.errstate(all="ignore")
def recovered(
    wanted: int,
    products: Mapping[int, np.ndarray],
    sizes: Sequence[RowSizes],
    spare: int,
    operand: np.ndarray,
    tol: float,
) -> np.ndarray | None:
    """Return the product of the piece in one slot, or None if it may be less accurate than ``tol``.

    ``products`` has those of as many other slots as there are pieces, by slot. The slots of the
    ``spare`` mixtures follow the pieces'.
    """
    count, length, own = len(sizes), max(map(len, products.values())), sizes[wanted]
    table = np.vstack([np.eye(count), weights(count, spare)])[list(products)]
    if np.linalg.cond(table) > 1e6:
        return None
    factors = np.linalg.solve(table.T, np.eye(count)[wanted])
    length = max(length, *(len(each.total) for each in sizes))
    values = np.tensordot(factors, [_padded(each, length) for each in products.values()], 1)
    norms = [_padded(np.sqrt(each.total) * np.sqrt(each.peak), length) for each in sizes]
    mixed_in = (np.abs(factors) @ np.abs(table)) @ np.array(norms, float)
    limits, rows = np.finfo(own.total.dtype), slice(len(own.total))
    values, magnitudes = values[rows], np.abs(operand).astype(float)
    error = np.outer(mixed_in[rows] * limits.eps + limits.tiny, _norms(magnitudes))
    error = _ROUNDINGS * error + limits.tiny
    is_zero = (own.peak == 0)[:, None] | ~magnitudes.any(axis=0)
    floor = np.maximum(np.abs(values) - error, _least_sum(own, magnitudes))
    is_sure = np.isfinite(values) & np.isfinite(error) & (is_zero | (error <= tol * floor))
    return np.where(is_zero, 0, values) if is_sure.all() else None


def _least_sum(rows: RowSizes, magnitudes: np.ndarray) -> np.ndarray:
    """Bound ``abs(piece) @ magnitudes`` from below: at worst, peaks meet the smallest entries."""
    smallest = np.cumsum(np.sort(magnitudes, axis=0), axis=0)
    peaks = np.nan_to_num(0.999 * rows.total / rows.peak, posinf=0).astype(int)
    sums = np.vstack([0 * smallest[:1], smallest])
    return rows.peak[:, None] * sums[peaks.clip(0, len(smallest))]


def _norms(magnitudes: np.ndarray) -> np.ndarray:
    """Return each column's norm, whose squares might overflow or vanish."""
    return np.hypot.reduce(magnitudes, axis=0)


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    return np.pad(values, [(0, length - len(values))] + [(0, 0)] * (values.ndim - 1))
