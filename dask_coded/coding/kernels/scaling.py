"""Scales that keep a large row from drowning the small one that it is coded with.

All scales are powers of two, so applying and removing them rounds nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dask_coded.errors import AccuracyError

# The exponent of a row of zeros. Its power is zero, so the row decodes exactly.
ZERO = -(2**14)


def _squares(matrix: np.ndarray) -> np.ndarray:
    if matrix.dtype.kind == "c":
        return _squares(matrix.real) + _squares(matrix.imag)
    return np.einsum("ij,ij->i", matrix, matrix)


@np.errstate(over="ignore", invalid="ignore")
def row_squares(matrix: np.ndarray) -> np.ndarray:
    """Return each row's sum of squares, which may overflow or underflow."""
    return _squares(matrix)


def row_exponents(matrix: np.ndarray, squares: np.ndarray | None = None) -> np.ndarray:
    """Return, for each row of a finite matrix, the least ``e`` with its norm under ``2**e``."""
    squares = row_squares(matrix) if squares is None else squares
    limits = np.finfo(squares.dtype)
    exponents = np.frexp(np.sqrt(squares))[1]
    extreme = ~((squares > limits.tiny / limits.eps**2) & (squares < limits.max))
    exponents[extreme] = ZERO
    extreme[extreme.copy()] = matrix[extreme].any(axis=1)
    if extreme.any():
        rows = matrix[extreme]
        peaks = np.maximum(np.abs(rows.real), np.abs(rows.imag)).max(axis=1)
        rough = np.frexp(peaks)[1]
        rest = np.frexp(np.sqrt(_squares(shift(rows, -rough[:, None]))))[1]
        exponents[extreme] = rough + rest
    return exponents.astype(np.int16)


def inverse(exponents: np.ndarray) -> np.ndarray:
    return np.where(exponents == ZERO, 0, -exponents)


def _live(exponents: np.ndarray) -> np.ndarray:
    return np.where(exponents > ZERO // 2, exponents, 0)


def _largest(exponents: np.ndarray) -> int:
    return int(np.abs(_live(exponents)).max()) if exponents.size else 0


@np.errstate(over="ignore", invalid="ignore")
def shift(values: np.ndarray, exponents: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return ``values * 2**exponents``, also where the power alone would overflow."""
    limits = np.finfo(values.dtype)
    one, safe = limits.dtype.type(1), limits.maxexp - 2
    if _largest(exponents) > safe:
        exponents = np.clip(exponents, -2 * safe, 2 * safe)
        values = values * np.ldexp(one, exponents // 2)
        exponents = exponents - exponents // 2
    return np.multiply(values, np.ldexp(one, exponents), out=out)


def unscale(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Multiply each entry by the powers of its row and its column, in place."""
    rows, columns = rows[:, None].astype(np.int32), columns.astype(np.int32)
    if _largest(rows) + _largest(columns) > np.finfo(values.dtype).maxexp // 2:
        return shift(values, rows + columns, out=values)
    return shift(shift(values, rows, out=values), columns, out=values)


def keep_finite(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, error: float, dtype: np.dtype
) -> None:
    """Before `unscale`, take off a rounding ``error`` that alone would overflow ``dtype``."""
    limits = np.finfo(dtype)
    if int(rows.max()) + int(columns.max()) < limits.maxexp - 8:
        return
    exponents = rows[:, None].astype(np.int32) + columns
    largest = shift(np.full_like(values.real, limits.max), -np.maximum(exponents, 0))
    for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
        doubtful = (np.abs(part) > largest) & (np.abs(part) - error <= largest)
        if (largest[doubtful] < error).any():
            raise AccuracyError(
                f"The operands are so large that a coded product's rounding overflows {dtype}. "
                "Scale them down, or use plain tiles, as in `Code(1, 1, 1, 2)`."
            )
        part[doubtful] = np.copysign(largest, part)[doubtful]


def _sizes(values: np.ndarray) -> np.ndarray:
    """Return each entry's exponent, without `abs`, which could overflow for a complex one."""
    peaks = np.maximum(np.abs(values.real), np.abs(values.imag))
    return np.where(peaks > 0, np.frexp(peaks)[1], ZERO)


def weighted(matrix: np.ndarray, exponents: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
    """Scale columns by ``2**exponents``. Also return the exponent taken off each row to fit."""
    if not matrix.size:
        return matrix, 0
    squares, limits = row_squares(matrix), np.finfo(matrix.dtype)
    moderate = ((squares > limits.tiny) & (squares < limits.max)).all()
    if moderate and _largest(exponents) < limits.maxexp // 8:
        return shift(matrix, exponents), 0
    peaks = _live((_sizes(matrix) + exponents).max(axis=1))
    return shift(matrix, exponents - peaks[:, None]), peaks


def weighted_sparse(matrix: Any, exponents: np.ndarray | None) -> tuple[Any, np.ndarray]:
    powers = 0 if exponents is None else exponents[matrix.indices]
    counts, peaks = np.diff(matrix.indptr), np.zeros(matrix.shape[0], np.int16)
    starts = matrix.indptr[:-1][counts > 0]
    peaks[counts > 0] = _live(np.maximum.reduceat(_sizes(matrix.data) + powers, starts))
    data = shift(matrix.data, powers - peaks.repeat(counts))
    return type(matrix)((data, matrix.indices, matrix.indptr), matrix.shape), peaks


def plus(exponents: np.ndarray, more: np.ndarray | int) -> np.ndarray:
    return np.where(exponents == ZERO, ZERO, exponents + more).astype(np.int16)


def column_exponents(matrix: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Return the columns' exponents: as they are, and roughly once the rows have norm one."""
    live, columns = exponents[exponents != ZERO], row_exponents(matrix.T)
    if live.size and live.max() - live.min() > 4:
        return np.stack([columns, row_exponents(shift(matrix, inverse(exponents)[:, None]).T)])
    return np.stack([columns, plus(columns, -live.max() if live.size else 0)])


def balance(left: np.ndarray, right: np.ndarray) -> np.ndarray | None:
    """Return exponents that make both operands' inner axes alike, or None if they are.

    The arguments are the `column_exponents`. The two results cancel, so the product is unchanged.
    A feature that is zero on one side adds nothing but rounding, and is cleared on the other.
    """
    (left_units, left_shares), (right_units, right_shares) = np.stack([left, right]).astype(int)
    live = (left_shares != ZERO) & (right_shares != ZERO)
    cleared = ((left_shares != ZERO) != (right_shares != ZERO)).any()
    if not live.any():
        return np.full_like(left, ZERO) if cleared else None
    # The columns' own norms tell their units best, unless one huge row speaks for all. So follow
    # them only as far as no feature comes to outweigh the heaviest, in rows of norm one.
    wanted = (right_units - left_units) // 2
    heaviest = (left_shares + right_shares)[live].max()
    low, high = right_shares - (heaviest + 1) // 2, heaviest // 2 - left_shares
    wanted += ((low - wanted)[live].max() - (wanted - high)[live].max()) // 2
    exponents = np.clip(wanted, low, high)
    if not cleared and exponents[live].max() - exponents[live].min() <= 3:
        return None
    return np.where(live, np.stack([exponents, -exponents]), ZERO)
