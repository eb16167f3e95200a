"""The form in which a matrix's chunks are stored, and those in which products read them."""

from __future__ import annotations

from typing import Any

import numpy as np

from dask_coded.coding.chunks import check_bare, is_sparse, stored_arrays
from dask_coded.coding.kernels import plain
from dask_coded.errors import CodedTypeError


def by_rows(chunk: Any, *, dtype: np.dtype, sparse: bool) -> Any:
    """Return a chunk in C order, or in SciPy's CSR format, so that its rows lie end to end."""
    check_bare(chunk)
    if is_sparse(chunk) != sparse:
        declared, found = ("sparse", "dense")[:: 1 if sparse else -1]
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
