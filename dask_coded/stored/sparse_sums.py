"""Sums and means of SciPy's sparse chunks, which Dask cannot reduce. Each is a product."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dask_coded.array import products
from dask_coded.kernels.chunks import is_pydata


def reducing(name: str, method: Callable[..., da.Array]) -> Callable[..., da.Array]:
    @functools.wraps(method)
    def reduce(
        self: Any,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        *more: Any,
        **rest: Any,
    ) -> da.Array:
        if not self._shards.is_sparse or is_pydata(self._meta):
            return method(self, axis, dtype, keepdims, *more, **rest)
        axes = (0, 1) if axis is None else normalize_axis_tuple(axis, 2)
        dtype = getattr(np.ones(1, self.dtype), name)(dtype=dtype).dtype
        matrix = self.T if 0 in axes else self
        sums = products.matmul(matrix, np.ones(matrix.shape[1], dtype))
        sums = sums.sum() if len(axes) == 2 else sums
        sums = sums / math.prod(self.shape[each] for each in axes) if name == "mean" else sums
        return (da.expand_dims(sums, axes) if keepdims else sums).astype(dtype)

    return reduce
