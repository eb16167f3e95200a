"""Reductions of SciPy's sparse chunks, on which Dask's own fail. Each is a product with ones."""

from __future__ import annotations

import math
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dask_coded.coding.chunks import is_pydata, is_sparse
from dask_coded.matmul.api import coded_matmul
from dask_coded.operands.view import View

Axes = tuple[int, ...]


def reduced(
    matrix: View,
    name: str,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    *more: Any,
    **options: Any,
) -> da.Array:
    """Return the matrix's "sum", "mean", "var" or "std", from the arguments of Dask's method."""
    if not is_sparse(matrix._meta) or is_pydata(matrix._meta):
        return getattr(matrix.copy(), name)(axis, dtype, keepdims, *more, **options)
    axes = _axes(axis)
    count = math.prod(matrix.shape[each] for each in axes)
    dtype = getattr(np.ones(1, matrix.dtype), name)(dtype=dtype).dtype
    if name in ("sum", "mean"):
        sums = _sums(matrix, axes, dtype)
        result = sums if name == "sum" else sums / count
    else:
        mean = _sums(matrix, axes, np.result_type(matrix.dtype, float)) / count
        ddof = more[0] if more else options.get("ddof", 0)
        variance = _squared_deviations(matrix, mean, axes) / max(count - ddof, 0)
        result = variance if name == "var" else da.sqrt(variance)
    return (da.expand_dims(result, axes) if keepdims else result).astype(dtype)


def count_nonzero(a: View, axis: Any = None, *, keepdims: bool = False) -> da.Array:
    """Return how many entries are not zero. A zero that is stored does not count."""
    axes = _axes(axis)
    if is_sparse(a._meta):
        array = a._operand()
        counts = _sums(array.map_blocks(_pattern, meta=array._meta.astype(bool)), axes, np.intp)
    else:
        counts = da.count_nonzero(a.copy(), axes)
    return da.expand_dims(counts, axes) if keepdims else counts


def _axes(axis: Any) -> Axes:
    return (0, 1) if axis is None else normalize_axis_tuple(axis, 2)


def _sums(matrix: da.Array, axes: Axes, dtype: Any) -> da.Array:
    turned = matrix.T if 0 in axes else matrix
    sums = coded_matmul(turned, np.ones(turned.shape[1], dtype))
    return sums.sum() if len(axes) == 2 else sums


def _squared_deviations(matrix: View, mean: da.Array, axes: Axes) -> da.Array:
    array = matrix._operand() if 0 in axes else matrix._operand().T
    means = da.broadcast_to(mean, array.shape[1:]).rechunk(array.chunks[1:], method="tasks")
    how: dict[str, Any] = {"adjust_chunks": {"i": 1}, "meta": np.empty((0, 0))}
    by_chunk = da.blockwise(_of_columns, "ij", array, "ij", means, "j", **how)
    return by_chunk.sum(axis=None if len(axes) == 2 else 0)


def _of_columns(chunk: Any, means: np.ndarray) -> np.ndarray:
    """Return each column's squared deviations. Zeros are counted apart, so that nothing cancels."""
    chunk = chunk.tocsr(copy=True)
    chunk.sum_duplicates()
    rows, columns = chunk.shape
    stored = np.bincount(chunk.indices, abs(chunk.data - means[chunk.indices]) ** 2, columns)
    zeros = rows - np.bincount(chunk.indices, minlength=columns)
    return (stored + zeros * abs(means) ** 2)[None]


def _pattern(chunk: Any) -> Any:
    return chunk.copy() != 0  # the comparison sorts its operand in place
