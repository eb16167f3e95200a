"""Bring a lazy matrix into chunks of whole rows, and what goes with it into the same chunks."""

from __future__ import annotations

from typing import Any

import dask.array as da
import numpy as np
from distributed import futures_of

from dask_coded.coding.chunks import is_sparse
from dask_coded.linalg import passes
from dask_coded.linalg.kernels import targets
from dask_coded.matmul.api import check_protection
from dask_coded.operands import chunking, lazy, validation
from dask_coded.planning.environment import Environment
from dask_coded.planning.sizes import Axis, Chunks
from dask_coded.plugin import queries
from dask_coded.stored.coded_array import CodedArray
from dask_coded.stored.encoding import encode
from dask_coded.stored.passes.products import check_may_block

# Chunks that have to be joined or cut get at most this many entries.
CHUNK_ENTRIES = 2**24


def protected(matrix: da.Array, stragglers: int | None, *, many_passes: bool) -> da.Array:
    """Return the matrix in a form that outlives a worker.

    Backups serve for all that can be computed again. What cannot, such as scattered data, is
    encoded if it is needed for longer than that takes.
    """
    check_may_block(client := queries.current_client())
    if isinstance(matrix, CodedArray):
        check_protection(matrix, None, None, stragglers)
        return matrix._kept()
    Environment.check(stragglers)
    if client:
        queries.census(client)  # which tells of workers that lack this package
        keys = [future.key for future in futures_of(matrix)] if many_passes else []
        if keys and not queries.can_recompute(client, keys):
            return encode(matrix, stragglers=stragglers).persist()
    return matrix


def aligned(matrix: da.Array, *, needs_lengths: bool = True, **columns: Any) -> list[Any]:
    """Return the matrix and then each of the columns, in the same chunks of whole rows.

    Chunks of unknown size are paired one to one if they can be, unless it ``needs_lengths``.
    """
    if isinstance(matrix, CodedArray):
        matrix = chunking.without_empty_chunks(matrix._operand())
    arrays = [matrix, *(each for each in columns.values() if np.ndim(each))]
    heights = [chunking.chunks_of(each)[0] for each in arrays]
    pair_up = all(map(validation.is_unknown, heights)) and len(set(map(len, heights))) == 1
    keeps_sizes = pair_up and not needs_lengths
    matrix = lazy.checked(matrix if keeps_sizes else measured(matrix))
    rows = _heights(matrix)

    def beside(name: str, column: Any) -> Any:
        if not np.ndim(column):
            return column
        column = lazy.checked(column if keeps_sizes else measured(column))
        targets.check_length(name, column.shape[0], matrix.shape[0])
        return chunking.in_chunks(column, (rows, *((n,) for n in column.shape[1:])))

    others = [beside(name, column) for name, column in columns.items()]
    return [chunking.in_chunks(matrix, (rows, matrix.shape[1:])), *others]


def measured(array: Any) -> Any:
    """Return the array with the heights of its chunks known, which may take a pass."""
    if not (isinstance(array, da.Array) and validation.is_unknown(array.chunks[0])):
        return array
    heights = passes.computed(passes.folded(targets.length, targets.joined, [array]))
    return da.Array(array.dask, array.name, (heights, *array.chunks[1:]), meta=array._meta)


def _heights(matrix: da.Array) -> Chunks:
    """Return heights at which a chunk is larger than its Gram matrix, and yet not huge."""
    heights, (rows, columns) = matrix.chunks[0], matrix.shape
    if validation.is_unknown(heights):
        return heights
    axis, most = Axis(heights), max(1, CHUNK_ENTRIES // columns)
    if matrix.numblocks[1] > 1:  # joining the columns must leave enough chunks to share out
        share = max(-(-rows // max(matrix.numblocks)), min(columns, most))
        most = share if is_sparse(matrix._meta) else min(most, share)
        if axis.largest > most:
            return axis.regrouped(most)
    least = 0 if is_sparse(matrix._meta) else min(columns, CHUNK_ENTRIES // columns // 8)
    return axis.regrouped(least) if 2 * axis.largest < least else heights
