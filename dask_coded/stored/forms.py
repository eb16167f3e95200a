"""The form in which a matrix's chunks are stored, and those in which products read them."""

from __future__ import annotations

from typing import Any

import numpy as np

from dask_coded.coding.chunks import check_bare, is_sparse, stored_arrays
from dask_coded.coding.kernels import plain
from dask_coded.errors import CodedTypeError

_STRIP_BYTES = 2**19  # a strip is still in the cache when it is multiplied the second time


def by_rows(chunk: Any, *, dtype: np.dtype, sparse: bool) -> Any:
    """Return a chunk in C order, or in SciPy's CSR format, so that its rows lie end to end."""
    check_bare(chunk)
    if is_sparse(chunk) != sparse:
        declared, found = ("sparse", "dense") if sparse else ("dense", "sparse")
        raise CodedTypeError(
            f"A dask array that is declared {declared} has a {found} chunk. Give it a {found} "
            f"`meta` where it is made, or make its chunks {declared}."
        )
    if sparse:
        return chunk.tocsr().astype(dtype, copy=False)
    return chunk.astype(dtype, order="C", copy=False)


def transposed(chunk: Any) -> Any:
    return chunk.T


def without_nan(chunk: Any) -> Any:
    """Return a chunk with zeros for its NaNs."""
    return np.where(np.isnan(chunk), 0, chunk)


def sparse_nbytes(chunk: Any) -> int:
    return sum(each.nbytes for each in stored_arrays(chunk))


def times(
    chunk: Any, operand: np.ndarray, *, across: bool, dtype: np.dtype, skips_nan: bool
) -> Any:
    """Return ``chunk @ operand``, or ``across`` its rows, ``chunk.T @ operand``."""
    chunk = without_nan(chunk) if skips_nan else chunk
    return plain.by_matrix(operand.T, chunk, across=across, dtype=dtype, flip=True).T


@np.errstate(invalid="ignore", over="ignore")
def gram_times(
    chunk: Any, operand: np.ndarray, *, across: bool, dtype: np.dtype, skips_nan: bool
) -> Any:
    """Return ``a.conj().T @ (a @ operand)``, for the chunk, or ``across`` for its transpose.

    A dense chunk is taken a strip at a time, so that it is read from memory only once.
    """
    chunk = chunk.T if across else chunk
    if is_sparse(chunk):
        strips = [chunk]
    else:
        height = max(_STRIP_BYTES // (len(operand) * dtype.itemsize), 8 * operand[0].size)
        strips = [chunk[start : start + height] for start in range(0, len(chunk), height)]
    total = np.zeros(operand.shape, dtype)
    for strip in strips:
        strip = (without_nan(strip) if skips_nan else strip).astype(dtype, copy=False)
        total += strip.T @ (strip @ operand).conj()
    return total.conj()
