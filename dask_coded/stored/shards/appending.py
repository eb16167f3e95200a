"""Append rows as new chunks. The new array shares all other chunks with the old one."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from dask_coded.operands import chunking, validation
from dask_coded.operands.view import View
from dask_coded.planning import storage
from dask_coded.planning.encoding import Position
from dask_coded.planning.environment import Environment
from dask_coded.planning.sizes import Axis, Chunks
from dask_coded.stored.shards import product_graphs
from dask_coded.stored.shards import shard_graphs as graphs
from dask_coded.stored.shards.shard_graphs import Shards

_AXES = "outer", "inner"


def appended(matrix: View, new: validation.Operand) -> Shards:
    """Return the shards of a matrix with these rows at its end."""
    shards = matrix._shards
    axis = 1 - matrix._inner_axis  # of a position: the one that the rows run along
    heights, widths = matrix.chunks
    row_bytes = matrix.shape[1] * shards.coded_as.itemsize
    kept = len(heights) - storage.absorbed(heights, new.shape[0], row_bytes)
    new = chunking.in_chunks(new, (chunking.chunks_of(new)[0], widths))
    if kept < len(heights):
        old = product_graphs.decoded(_part(shards, axis, slice(kept, None)))
        new = da.concatenate([old.T if matrix._transposed else old, new])
    new = chunking.in_chunks(new, (_heights(shards, axis, new), widths))

    return _joined(_part(shards, axis, slice(kept)), axis, new.T if matrix._transposed else new)


def _joined(head: Shards, axis: int, matrix: da.Array) -> Shards:
    """Return ``head`` followed by the shards of ``matrix``, which is oriented as ``head`` is."""
    outer, inner = matrix.chunks[:: 1 if head.side == "left" else -1]
    start = len(getattr(head, _AXES[axis]))
    bands = (start + np.indices((len(outer), len(inner))).sum(axis=0)) % head.bands
    encoding = replace(head.encoding, outer=outer, inner=inner, banded=_tuples(bands))
    tail = graphs.encoded(matrix, encoding, (Environment.find(code=head.code).losses, head.name))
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


def _heights(shards: Shards, axis: int, new: da.Array) -> Chunks:
    heights = new.chunks[0]
    if validation.is_unknown(heights):
        return heights
    is_small = new.nbytes < 3 * storage.FINAL_BYTES
    own = Axis((sum(heights),) if is_small else heights)
    if axis:
        return storage.inner_chunks(own)
    how = shards.inner, shards.coded_as, shards.cluster, shards.cluster.workers
    return storage.outer_chunks(own, *how)


def _part(shards: Shards, axis: int, part: slice) -> Shards:
    """Return the shards of a slice of the chunks along one axis."""
    lengths: Any = {_AXES[axis]: getattr(shards, _AXES[axis])[part]}
    outer = range(len(lengths.get("outer", shards.outer)))
    inner = range(len(lengths.get("inner", shards.inner)))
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
    outer, inner = position
    return (outer, inner + by) if axis else (outer + by, inner)


def _tuples(grid: np.ndarray) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, grid.tolist()))
