"""Scales that keep a large row from drowning the small one that it is coded with.

All scales are powers of two, so applying and removing them rounds nothing.
"""

from __future__ import annotations

import numpy as np

# The exponent of a row of zeros. Its power is zero, so the row decodes exactly.
ZERO = -(2**14)


def _squares(matrix: np.ndarray) -> np.ndarray:
    if matrix.dtype.kind == "c":
        return _squares(matrix.real) + _squares(matrix.imag)
    return np.einsum("ij,ij->i", matrix, matrix)


@np.errstate(over="ignore", invalid="ignore")
def row_squares(matrix: np.ndarray) -> np.ndarray:
    """Each row's sum of squares. It may overflow or underflow."""
    return _squares(matrix)


def row_exponents(matrix: np.ndarray, squares: np.ndarray | None = None) -> np.ndarray:
    """For each row of a finite matrix, the least ``e`` such that its norm is under ``2**e``."""
    squares = row_squares(matrix) if squares is None else squares
    limits = np.finfo(squares.dtype)
    exponents = np.frexp(np.sqrt(squares))[1]
    extreme = ~((squares > limits.tiny / limits.eps**2) & (squares < limits.max))
    if extreme.any():
        rows = matrix[extreme]
        peaks = np.maximum(np.abs(rows.real), np.abs(rows.imag)).max(axis=1)
        rough = np.frexp(peaks)[1]
        rest = np.frexp(np.sqrt(_squares(shift(rows, -rough[:, None]))))[1]
        exponents[extreme] = np.where(peaks > 0, rough + rest, ZERO)
    return exponents.astype(np.int16)


def inverse(exponents: np.ndarray) -> np.ndarray:
    return np.where(exponents == ZERO, 0, -exponents)


def _reach(exponents: np.ndarray) -> int:
    return int(np.abs(np.where(exponents > ZERO // 2, exponents, 0)).max())


@np.errstate(over="ignore", invalid="ignore")
def shift(values: np.ndarray, exponents: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """``values * 2**exponents``, also where the power alone would overflow."""
    limits = np.finfo(values.dtype)
    one, safe = limits.dtype.type(1), limits.maxexp - 2
    if exponents.size and _reach(exponents) > safe:
        exponents = np.clip(exponents, -2 * safe, 2 * safe)
        values = values * np.ldexp(one, exponents // 2)
        exponents = exponents - exponents // 2
    return np.multiply(values, np.ldexp(one, exponents), out=out)


def unscale(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Multiply each entry by the powers of its row and its column, in place."""
    rows, columns = rows[:, None].astype(np.int32), columns.astype(np.int32)
    if _reach(rows) + _reach(columns) > np.finfo(values.dtype).maxexp // 2:
        return shift(values, rows + columns, out=values)
    return shift(shift(values, rows, out=values), columns, out=values)


def column_exponents(matrix: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Roughly `row_exponents` of the columns, once the rows are scaled to norm one."""
    live = exponents[exponents != ZERO]
    if live.size and live.max() - live.min() > 4:
        return row_exponents(shift(matrix, inverse(exponents)[:, None]).T)
    columns = row_exponents(matrix.T)
    return np.where(columns == ZERO, ZERO, columns - (live.max() if live.size else 0))


def balance(own: np.ndarray, partner: np.ndarray, first: bool) -> np.ndarray | None:
    """Exponents for the inner axis that make both operands' features alike; None if they are.

    The partner, called with the opposite ``first``, gets the inverse, so the product is unchanged.
    A feature that is zero on one side adds nothing but rounding, and is cleared on the other.
    """
    live = (own != ZERO) & (partner != ZERO)
    gap = partner.astype(np.int32) - own
    exponents = gap // 2 if first else -(-gap // 2)
    one_sided = ((own != ZERO) != (partner != ZERO)).any()
    if not one_sided and (not live.any() or np.ptp(gap[live]) <= 6):
        return None
    return np.where(live, exponents, ZERO)
