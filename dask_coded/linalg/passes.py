"""Build a pass as a graph, with a task for each chunk of rows. A `Step` has backups."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import distributed
import numpy as np
from dask.delayed import Delayed
from dask.diagnostics import ProgressBar

from dask_coded.backups.roles import Step
from dask_coded.linalg.kernels import linear
from dask_coded.matmul.builder import Builder
from dask_coded.matmul.threads import kernel
from dask_coded.operands.lazy import read
from dask_coded.operands.validation import check_size
from dask_coded.planning.sizes import Chunks
from dask_coded.plugin import queries
from dask_coded.plugin.installation import Installer

_FAN_IN = 8

# A kernel's arguments. The first is a dask array in chunks of whole rows. Other dask arrays pair
# with it chunk by chunk, unless they have only one. Any other value goes to every task.
Arguments = Sequence[Any]


def mapped(function: Callable[..., Any], arguments: Arguments, width: int, meta: Any) -> da.Array:
    """Return the matrix whose chunks of rows are the function's results."""
    builder = _each("rows", function, arguments)
    chunks = arguments[0].chunks[0], (width,)
    return da.Array(builder.graph("rows", arguments), builder.name("rows"), chunks, meta=meta)


def folded(
    function: Callable[..., Any], merge: Callable[..., Any], arguments: Arguments
) -> da.Array:
    """Return an array whose one chunk is the function's results, merged in their order."""
    builder = _each("pass", function, arguments)
    parts = [builder.has("pass", (index, 0)) for index in range(arguments[0].numblocks[0])]
    join, level = Step(kernel(merge), follows=False), 0
    while len(parts) > _FAN_IN:
        starts, level = range(0, len(parts), _FAN_IN), level + 1
        parts = [builder.add("merge", (level, n), join, *parts[n : n + _FAN_IN]) for n in starts]
    builder.add("total", (0,), join, *parts)
    return da.Array(builder.graph("total", arguments), builder.name("total"), ((1,),), object)


def computed(total: da.Array, *, with_bar: bool = False) -> Any:
    """Compute what `folded` gave, under Dask's own progress bar if that is asked for."""
    value: Delayed = total.to_delayed()[0]  # which also fuses the tasks of the source
    if not with_bar:
        return value.compute()
    if client := queries.current_client():
        future = client.compute(value)
        distributed.progress(future, notebook=False)
        print()
        return future.result()
    with ProgressBar():
        return value.compute()


def transposed(matrix: da.Array, targets: Any, mean: np.ndarray, widths: Chunks) -> da.Array:
    """Return the transpose of the centred and weighted matrix, in chunks of this many rows."""
    count = matrix.numblocks[0]
    check_size(count * len(widths))
    builder = Builder(uuid.uuid4().hex)
    split = Step(kernel(linear.centred_columns), installer=Installer())
    join = Step(linear.joined_and_transposed, follows=False)
    edges = itertools.pairwise(itertools.accumulate(widths, initial=0))
    for panel, columns in enumerate(itertools.starmap(slice, edges)):
        arguments = matrix, targets, columns, mean[columns].copy()
        pieces = [
            builder.add("split", (panel, index), split, *_chunks(arguments, index))
            for index in range(count)
        ]
        builder.add("transpose", (panel, 0), join, *pieces)
    graph, chunks = builder.graph("transpose", [matrix, targets]), (widths, matrix.shape[:1])
    return da.Array(graph, builder.name("transpose"), chunks, mean.dtype)


def _each(kind: str, function: Callable[..., Any], arguments: Arguments) -> Builder:
    count = arguments[0].numblocks[0]
    check_size(count)
    # A solver never asks the same twice, so hashing its vectors would be time lost.
    builder, step = Builder(uuid.uuid4().hex), Step(kernel(function), installer=Installer())
    for index in range(count):
        builder.add(kind, (index, 0), step, *_chunks(arguments, index))
    return builder


def _chunks(arguments: Arguments, index: int) -> list[Any]:
    def chunk(array: da.Array) -> Any:
        position = index if array.numblocks[0] > 1 else 0
        return read(array, (position, 0)[: array.ndim])

    return [chunk(each) if isinstance(each, da.Array) else each for each in arguments]
