"""Exact integer products through floating-point BLAS.

An integer matrix is the sum of *planes* of a few bits each, small enough that products of planes
are exact. For coding, each row is followed by its higher planes.
"""

from __future__ import annotations

import itertools

import numpy as np

from dask_coded.coding.precision import EXACT_BITS
from dask_coded.errors import AccuracyError

# A stored plane is no wider, which leaves bits for the other operand along either axis.
_WIDEST_PLANE = 11


def plane_bits(inner: int) -> int:
    """Return the width in bits at which planes of two operands multiply exactly after coding."""
    return max(1, min(_WIDEST_PLANE, (EXACT_BITS - 2 - inner.bit_length()) // 2))


def most_planes(dtype: np.dtype, inner: int) -> int:
    return -(-8 * dtype.itemsize // plane_bits(inner)) if dtype.kind in "iu" else 1


def _peak(matrix: np.ndarray) -> int:
    return max(int(matrix.max()), -int(matrix.min())) if matrix.size else 0


def to_planes(matrix: np.ndarray, bits: int) -> dict[int, np.ndarray]:
    """Return the planes by their lowest bit. Each has its entry's sign, so none exceeds it."""
    width = _peak(matrix).bit_length()
    if width <= bits:
        return {0: matrix.astype(np.float64)}
    negative = matrix < 0
    size = matrix.astype(np.uint64)
    size = np.where(negative, -size, size)
    sign = np.where(negative, -1.0, 1.0)
    return {low: sign * ((size >> low) & (2**bits - 1)) for low in range(0, width, bits)}


def stacked(planes: dict[int, np.ndarray]) -> np.ndarray:
    if len(planes) == 1:
        return planes[0]
    rows, columns = planes[0].shape
    stack = np.zeros((rows, len(planes), columns), like=planes[0])
    for index, plane in enumerate(planes.values()):
        stack[:, index] = plane
    return stack.reshape(len(stack) * len(planes), columns)


def _wrapped(plane: np.ndarray, shift: int) -> np.ndarray:
    words = plane.astype(np.int64).view(np.uint64)
    return np.left_shift(words, shift, out=words) if shift else words


def _narrowed(words: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return words.view(dtype) if dtype.itemsize == 8 else words.astype(dtype)


def from_planes(
    values: np.ndarray, rows: tuple[int, ...], columns: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    """Add up a grid of decoded planes, as ``dtype``. This overwrites ``values``."""
    grid = values.reshape(len(values) // len(rows), len(rows), -1, len(columns))
    grid = grid.transpose(1, 0, 3, 2)
    shifts = {(i, j): rows[i] + columns[j] for i, j in np.ndindex(len(rows), len(columns))}
    if dtype.kind not in "biu":
        terms = [grid[i, :, j] * 2.0**shift for (i, j), shift in shifts.items() if i or j]
        return sum(terms, grid[0, :, 0])
    whole = np.rint(grid)
    grid -= whole
    if not max(grid.max(), -grid.min()) <= 0.25:
        raise inexact()
    total = _wrapped(whole[0, :, 0], 0)
    for (i, j), shift in shifts.items():
        if (i or j) and shift < 64:
            total += _wrapped(whole[i, :, j], shift)
    return _narrowed(total, dtype)


def inexact() -> AccuracyError:
    return AccuracyError(
        "This integer product cannot be proved exact from these shards. Encode with smaller "
        "`chunks`, or with `dtype='float64'` if an approximate result will do."
    )


def inexact_sparse() -> AccuracyError:
    return AccuracyError(
        "A dask array that is declared dense has a sparse chunk, and shards cannot give its "
        "integer product exactly. Pass `dtype='float64'`, or multiply the `decode()`."
    )


def exact_matmul(a: np.ndarray, b: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return ``numpy.matmul(a, b, dtype=dtype)`` for integers and booleans, bit for bit."""
    largest = a.shape[-1] * _peak(a) * _peak(b)
    if largest < 2**53:
        floats = np.float32 if largest < 2**24 else np.float64
        product = a.astype(floats) @ b.astype(floats)
        # Only a cast between integers is sure to wrap.
        fits = dtype.kind == "b" or (dtype.kind == "i" and largest <= np.iinfo(dtype).max)
        return product.astype(dtype) if fits else _narrowed(_wrapped(product, 0), dtype)
    bits = (53 - a.shape[-1].bit_length()) // 2
    pairs = itertools.product(to_planes(a, bits).items(), to_planes(b, bits).items())
    terms = (_wrapped(x @ y, i + j) for (i, x), (j, y) in pairs if i + j < 8 * dtype.itemsize)
    total = next(terms)
    for term in terms:
        total += term
    return _narrowed(total, dtype)
