"""Products with no coding in them, and their sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.chunks import is_on_device, is_sparse, is_wrapper
from dask_coded.coding.kernels import integers
from dask_coded.coding.kernels.encode import check_inner

# A matrix is converted this many entries at a time, which stay in the processor's cache.
_STRIP = 2**16


@np.errstate(invalid="ignore", over="ignore")
def tile(*chunks: Any, work: np.dtype, dtype: np.dtype) -> Any:
    """Return the first half of ``chunks`` times the second, pair by pair, summed.

    The product is that of the type ``work``, and is returned as ``dtype``.
    """
    half = len(chunks) // 2
    product, term = _term(chunks[0], chunks[half], work), None
    for a, b in zip(chunks[1:half], chunks[half + 1 :]):
        term = _term(a, b, work, scratch=term)
        product += term
    return product.astype(dtype, copy=False)


def _term(a: Any, b: Any, dtype: np.dtype, scratch: Any = None) -> Any:
    check_inner(a.shape[-1], b.shape[-2])
    if any(is_sparse(x) or is_wrapper(x) for x in (a, b)) or not precision.is_codable(dtype):
        dtype = precision.partial(dtype)
        return a.astype(dtype, copy=False) @ b.astype(dtype, copy=False)
    if is_on_device(a) != is_on_device(b):  # an operand from the host joins the other
        a, b = (np.asarray(x, like=a if is_on_device(a) else b) for x in (a, b))
    if precision.is_exact(dtype):
        return integers.exact_matmul(a, b, dtype)
    return np.matmul(precision.as_partial(a, dtype), precision.as_partial(b, dtype), out=scratch)


def total(*parts: Any, dtype: np.dtype) -> Any:
    with np.errstate(invalid="ignore", over="ignore"):
        tile = parts[0] + parts[1] if len(parts) > 1 else parts[0]
        for part in parts[2:]:
            tile += part
        return np.asarray(tile, dtype) if np.isscalar(tile) else tile.astype(dtype, copy=False)


@np.errstate(invalid="ignore", over="ignore")
def by_matrix(
    rows: Any, matrix: np.ndarray, *, across: bool, dtype: np.dtype, flip: bool = False
) -> np.ndarray:
    """Return ``rows @ matrix.T``, or with ``across`` ``rows @ matrix``.

    With ``flip`` the same result is computed as the transpose of the transposed product.
    """

    def times(rows: Any, strip: np.ndarray) -> np.ndarray:
        strip = strip if across else strip.T
        return _term(strip.T, rows.T, dtype).T if flip else _term(rows, strip, dtype)

    step = max(1, _STRIP // max(1, matrix.shape[1]), 4 * rows.shape[0])
    is_ready = matrix.dtype == dtype and not precision.is_exact(dtype)
    if is_ready or not isinstance(matrix, np.ndarray) or step >= len(matrix) or is_sparse(rows):
        return times(rows, matrix)
    strips = [slice(start, start + step) for start in range(0, len(matrix), step)]
    if not across:
        return np.concatenate([times(rows, matrix[strip]) for strip in strips], axis=1)
    product = times(rows[:, :step], matrix[:step])
    for strip in strips[1:]:
        product += times(rows[:, strip], matrix[strip])
    return product
