"""One pass over a matrix for its `Moments`."""

from __future__ import annotations

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dask_coded.graphs import operands
from dask_coded.graphs.threads import kernel
from dask_coded.kernels import moments

_FAN_IN = 4


def of(matrix: da.Array, weights: np.ndarray, offset: np.ndarray, *, factor: bool) -> Delayed:
    heights = matrix.chunks[0]
    rows = operands.in_chunks(matrix, (heights, matrix.shape[1:])).to_delayed().ravel()
    measure = dask.delayed(kernel(moments.of_rows, factor=factor), name="moments")
    merge = dask.delayed(kernel(moments.merged), name="merge-moments")
    pieces = np.split(weights, np.cumsum(heights[:-1], dtype=int))
    parts = [measure(chunk, piece, offset) for chunk, piece in zip(rows, pieces)]
    while len(parts) > 1:
        parts = [merge(*parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
    return parts[0]
