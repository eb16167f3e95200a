"""Sums and means of SciPy's sparse chunks, which Dask cannot reduce. Each is a product."""

from __future__ import annotations

import math
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dask_coded.coding.chunks import is_pydata, is_sparse
from dask_coded.matmul.api import coded_matmul
from dask_coded.operands.view import View


def reduced(
    matrix: View,
    name: str,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    *more: Any,
    **options: Any,
) -> da.Array:
    """Return the matrix's "sum" or "mean"."""
    if not is_sparse(matrix._meta) or is_pydata(matrix._meta):
        return getattr(matrix.copy(), name)(axis, dtype, keepdims, *more, **options)
    axes = (0, 1) if axis is None else normalize_axis_tuple(axis, 2)
    dtype = getattr(np.ones(1, matrix.dtype), name)(dtype=dtype).dtype
    turned = matrix.T if 0 in axes else matrix
    sums = coded_matmul(turned, np.ones(turned.shape[1], dtype))
    sums = sums.sum() if len(axes) == 2 else sums
    sums = sums / math.prod(matrix.shape[each] for each in axes) if name == "mean" else sums
    return (da.expand_dims(sums, axes) if keepdims else sums).astype(dtype)
