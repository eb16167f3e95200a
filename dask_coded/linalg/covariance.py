"""`cov` and `corrcoef` measure how variables vary together."""

from __future__ import annotations

from typing import Any

import dask.array as da
import numpy as np

from dask_coded.errors import CodedError, CodedTypeError, CodedValueError, warn
from dask_coded.linalg import alignment, checks
from dask_coded.linalg.rows import Rows
from dask_coded.operands.validation import Operand


class _WeightsError(CodedError, RuntimeError):
    """Weights have the wrong shape, for which NumPy raises a RuntimeError."""


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> np.ndarray:
    """Compute the covariance matrix in one pass. A large mean costs no digits.

    Parameters
    ----------
    m : array_like
        A real or complex vector or matrix, in any chunks, of up to 8,192 variables.
    y : array_like, optional
        More variables, with the same observations.
    rowvar : bool
        Whether each row is a variable, or else each column.
    bias, ddof, fweights, aweights, dtype
        As in `numpy.cov`. Weights are gathered into this process.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> cov(da.from_array(np.array([[0, 2], [1, 1], [2, 0]]), chunks=1), rowvar=False)
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    if ddof is not None and ddof != int(ddof):
        raise CodedValueError(f"ddof must be integer, not {ddof!r}.")
    table = _observations(m, y, rowvar)
    count, variables = table.shape
    checks.check_side("A covariance", variables, "Centre the data, and use `coded_matmul`.")
    dtype = np.result_type(table.dtype, float) if dtype is None else np.dtype(dtype)
    if not table.size:
        return np.cov(np.empty((variables, count), dtype), bias=bias, ddof=ddof, dtype=dtype)

    frequencies = _weights("fweights", fweights, count)
    importance = _weights("aweights", aweights, count)
    if np.any(frequencies != np.round(frequencies)):
        raise CodedTypeError("fweights must be integer. For other weights, use `aweights`.")
    weights = frequencies * importance
    found = _weighted(table, weights).moments("gram")
    ddof = int(not bias) if ddof is None else ddof
    lost = ddof if aweights is None else ddof * np.sum(weights * importance) / found.weight
    if found.weight <= lost:
        warn("Degrees of freedom <= 0 for slice", RuntimeWarning)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (found.values.conj() / max(found.weight - lost, 0)).astype(dtype).squeeze()


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> np.ndarray:
    """Compute Pearson's correlation coefficients in one pass.

    Parameters
    ----------
    x, y, rowvar, dtype
        As in `cov`.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> corrcoef(da.arange(5, chunks=2), [9, 7, 5, 3, 1]).round(9)
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(c.diagonal().real)
    c = c / spread[:, None] / spread
    for part in (c.real, c.imag) if np.iscomplexobj(c) else (c,):
        np.clip(part, -1, 1, out=part)
    return c


def _observations(m: Any, y: Any, rowvar: bool) -> Operand:
    """Return one matrix with a column for each variable."""
    given, parts = {"m": m} if y is None else {"m": m, "y": y}, []
    for name, value in given.items():
        array = checks.operand(value, sparse=y is None)
        if array.ndim > 2:
            raise CodedValueError(f"{name} has more than 2 dimensions. Reshape it to a matrix.")
        is_one_variable = array.ndim < 2 or (name == "y" and array.shape[0] == 1)
        array = array.reshape(1, -1) if array.ndim < 2 else array
        parts.append(array.T if rowvar or is_one_variable else array)
    if len({part.shape[0] for part in parts}) > 1:
        raise CodedValueError(
            f"m has {parts[0].shape[0]} observations, and y has {parts[1].shape[0]}. Give as many."
        )
    return parts[0] if y is None else np.concatenate(parts, axis=1)


def _weights(name: str, given: Any, count: int) -> Any:
    if given is None:
        return 1.0
    weights = np.asarray(given, float)
    if weights.shape != (count,):
        raise _WeightsError(f"{name} must have shape ({count},), not {weights.shape}.")
    if np.any(weights < 0):
        raise CodedValueError(f"{name} cannot be negative.")
    return weights


def _weighted(table: Operand, weights: Any) -> Rows:
    if not np.ndim(weights):
        return checks.rows_of(table)
    if not isinstance(table, da.Array):
        return Rows(table, weights[:, None])
    table = alignment.protected(table, None, many_passes=False)
    return Rows(*alignment.aligned(table, weights=weights[:, None]))
