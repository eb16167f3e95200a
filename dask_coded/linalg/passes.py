"""A task for each chunk of rows. No code covers a step that is not linear, so it has backups."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
from dask.delayed import Delayed

from dask_coded.backups.roles import Step
from dask_coded.matmul.builder import Builder
from dask_coded.matmul.threads import kernel
from dask_coded.operands.lazy import read
from dask_coded.operands.validation import check_size
from dask_coded.plugin.installation import Installer

_FAN_IN = 8

# Dask arrays whose chunks are whole rows and pair one to one. Other values go to every task.
Columns = Sequence[Any]


def mapped(function: Callable[..., Any], columns: Columns, width: int) -> da.Array:
    """``function`` gives each chunk a table of floats."""
    builder = _each("targets", function, columns)
    chunks = columns[0].chunks[0], (width,)
    return da.Array(builder.graph("targets", columns), builder.name("targets"), chunks, float)


def folded(function: Callable[..., Any], merge: Callable[..., Any], columns: Columns) -> Delayed:
    """The results of all chunks, merged in their order."""
    builder = _each("pass", function, columns)
    parts = [builder.has("pass", (index, 0)) for index in range(columns[0].numblocks[0])]
    join, level = Step(kernel(merge), follows=False), 0
    while len(parts) > _FAN_IN:
        starts, level = range(0, len(parts), _FAN_IN), level + 1
        parts = [builder.add("merge", (level, n), join, *parts[n : n + _FAN_IN]) for n in starts]
    builder.add("total", (0,), join, *parts)
    # As an array, so that Dask fuses the tasks of the source.
    total = da.Array(builder.graph("total", columns), builder.name("total"), ((1,),), object)
    return total.to_delayed()[0]


def _each(kind: str, function: Callable[..., Any], columns: Columns) -> Builder:
    count = columns[0].numblocks[0]
    check_size(count)
    # A solver never asks the same twice, so hashing its vectors would be time lost.
    builder, step = Builder(uuid.uuid4().hex), Step(kernel(function), installer=Installer())
    for index in range(count):
        chunks = (
            read(each, (index, 0)[: each.ndim]) if isinstance(each, da.Array) else each
            for each in columns
        )
        builder.add(kind, (index, 0), step, *chunks)
    return builder
