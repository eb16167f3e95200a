"""A matrix grows by new chunks at one end, and shares all the others with the array before it."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from operator import methodcaller
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from dask_coded.array import products
from dask_coded.environment import Environment
from dask_coded.errors import CodedTypeError, CodedValueError
from dask_coded.graphs import door, labels, lazy, operands, stored
from dask_coded.graphs import shards as graphs
from dask_coded.graphs.shards import Shards
from dask_coded.graphs.view import View
from dask_coded.kernels.chunks import check_bare, fits, is_sparse
from dask_coded.planning import storage
from dask_coded.planning.encoding import Position
from dask_coded.planning.sizes import Axis, Chunks

# A chunk of this size is final. One that is tiny costs less to encode again than its tasks do.
_FINAL_BYTES, _TINY_BYTES = 2**25, 2**19
_FINAL_SPARSE_ROWS = 2**15
_AXES = "outer", "inner"


def appended(matrix: View, rows: Any) -> Shards:
    shards, new = matrix._shards, _checked(matrix, rows)
    if new.shape[0] == 0:
        return shards
    axis = 1 - matrix._inner_axis  # of a position: the one that the rows run along
    heights, widths = matrix.chunks
    kept = len(heights) - _absorbed(shards, heights, new.shape[0], matrix.shape[1])
    new = operands.in_chunks(new, (operands.chunks_of(new)[0], widths))
    if kept < len(heights):
        meta = shards.meta.tocsr() if shards.is_sparse else shards.meta  # as the shards are
        old = stored.decoded(replace(_part(shards, axis, slice(kept, None)), meta=meta))
        new = da.concatenate([old.T if matrix._transposed else old, new])
    new = operands.in_chunks(new, (_heights(shards, axis, new), widths))

    return _joined(_part(shards, axis, slice(kept)), axis, new.T if matrix._transposed else new)


def _joined(head: Shards, axis: int, matrix: da.Array) -> Shards:
    """``matrix`` lies as the one that was encoded did."""
    outer, inner = matrix.chunks[:: 1 if head.side == "left" else -1]
    start = len(getattr(head, _AXES[axis]))
    bands = (start + np.indices((len(outer), len(inner))).sum(axis=0)) % head.bands
    held = replace(head.encoding, outer=outer, inner=inner, banded=_tuples(bands))
    tail = graphs.encoded(matrix, held, (Environment.find(code=head.code).losses, head.name))
    if not start:
        return tail
    name = f"coded-shard-{tokenize(head.name, tail.name)}"
    prefixes = {_moved(each, axis, start): tail.prefix(each) for each in tail.positions}
    lengths: Any = {_AXES[axis]: getattr(head, _AXES[axis]) + getattr(tail, _AXES[axis])}
    return replace(
        head,
        name=name,
        graph=HighLevelGraph.from_collections(name, {}, [head, tail]),
        prefixes={**head.prefixes, **prefixes},
        banded=_tuples(np.concatenate([head.banded, bands], axis)),
        **lengths,
    )


def _checked(matrix: View, rows: Any) -> operands.Operand:
    new = door.as_operand(rows)
    new = products.decoded(new) if isinstance(new, View) else lazy.checked(new)
    check_bare(sample := operands.sample_of(new))
    if new.ndim not in (1, 2) or new.shape[-1] != matrix.shape[1]:
        raise CodedValueError(
            f"Rows of shape {new.shape} do not fit a matrix of shape {matrix.shape}. Give one row, "
            "or a matrix with as many columns, all of known size."
        )
    if is_sparse(sample) != matrix._shards.is_sparse:
        raise CodedTypeError("Of the matrix and the rows, only one is sparse. Convert the rows.")
    is_held = isinstance(new, np.ndarray) and fits(new, matrix.dtype)
    if not (np.can_cast(new.dtype, matrix.dtype) or is_held):
        raise CodedTypeError(
            f"A matrix of {matrix.dtype} cannot hold these rows of {new.dtype}. Convert them with "
            f"`astype('{matrix.dtype}')`, if that loses nothing that you need."
        )
    new, _ = labels.aligned(new, matrix, labels.of(rows), labels.of(matrix)[::-1])
    new = (new.reshape(1, -1) if new.ndim == 1 else new).astype(matrix.dtype)
    is_lazy_sparse = isinstance(new, da.Array) and is_sparse(sample)
    return new.map_blocks(methodcaller("tocsr"), meta=new._meta.tocsr()) if is_lazy_sparse else new


def _absorbed(shards: Shards, heights: Chunks, rows: float, width: int) -> int:
    """How many of the last chunks to join with the new rows.

    As the digits of a counter carry, so each row is encoded only a few times, and few chunks stay
    small. Mixtures round each time, so they take no short cut for tiny chunks.
    """
    if math.isnan(sum(heights) + rows):
        return 0
    row_bytes = max(1, width * shards.coded_as.itemsize)
    final = max(heights[0], _FINAL_SPARSE_ROWS) if shards.is_sparse else _FINAL_BYTES / row_bytes
    tiny = _TINY_BYTES / row_bytes if shards.data else 0
    totals = itertools.accumulate(reversed(heights), initial=rows)
    pairs = zip(reversed(heights), totals)
    joins = (max(last, total) < final and last <= max(2 * total, tiny) for last, total in pairs)
    return len(list(itertools.takewhile(bool, joins)))


def _heights(shards: Shards, axis: int, new: da.Array) -> Chunks:
    heights = new.chunks[0]
    if operands.is_unknown(heights):
        return heights
    is_small = new.nbytes < 3 * _FINAL_BYTES
    if shards.is_sparse:
        return (sum(heights),) if is_small or min(heights) < _FINAL_SPARSE_ROWS else heights
    own = Axis((sum(heights),) if is_small else heights)
    if axis:
        return storage.inner_chunks(own)
    how = shards.inner, shards.coded_as, shards.cluster, shards.cluster.workers
    return storage.outer_chunks(own, *how, systematic=bool(shards.data))


def _part(shards: Shards, axis: int, part: slice) -> Shards:
    """Some of the chunks along one axis."""
    lengths: Any = {_AXES[axis]: getattr(shards, _AXES[axis])[part]}
    outer, inner = map(
        range, map(len, (lengths.get(each, getattr(shards, each)) for each in _AXES))
    )
    was = {each: _moved(each, axis, part.start or 0) for each in itertools.product(outer, inner)}
    name = f"coded-shard-{tokenize(shards.name, axis, part)}"
    return replace(
        shards,
        name=name,
        graph=HighLevelGraph.from_collections(name, {}, [shards]),
        prefixes={position: shards.prefix(before) for position, before in was.items()},
        banded=tuple(tuple(shards.band(was[i, k]) for k in inner) for i in outer),
        **lengths,
    )


def _moved(position: Position, axis: int, by: int) -> Position:
    return position[0] + by * (1 - axis), position[1] + by * axis


def _tuples(grid: np.ndarray) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, grid.tolist()))
