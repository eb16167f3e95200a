"""Check each chunk of a dask array against what the array declares, in the first task to see it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.blockwise import blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.utils import key_split

from dask_coded.coding import chunks
from dask_coded.compat.fusion import ArrayChunkShapeDep


class Trusted:
    """An array whose chunks were checked when it was made."""


class Pinned(da.Array, Trusted):
    """An array of stored chunks, which a product reads where they lie unless that costs more."""

    read: Callable[[tuple[int, ...]], Task | TaskRef]  # which spares a task to rename or turn each


class _Checked(da.Array):
    """The array ``source``, with ``check(chunk, shape)`` applied to each chunk."""

    source: da.Array
    check: functools.partial[Any]


def checked(operand: Any) -> Any:
    """Check each lazy chunk before Dask can join it to others, which would hide what it is."""
    if not isinstance(operand, da.Array) or isinstance(operand, _Checked | Trusted):
        return operand
    source = operand.copy()  # `a[0] = 1` changes a dask array in place
    check = functools.partial(chunks.admit, declared=source.dtype)
    # Dask fuses this with the source's tasks, which should keep their name on the dashboard.
    name = f"{key_split(source.name)}-checked-{tokenize(identity_of(source))}"
    axes, shapes = tuple(range(source.ndim)), ArrayChunkShapeDep(source.chunks)
    counts = {source.name: source.numblocks}
    layer = blockwise(check, name, axes, source.name, axes, shapes, axes, numblocks=counts)
    graph = HighLevelGraph.from_collections(name, layer, [source])
    array = _Checked(graph, name, source.chunks, meta=source._meta)
    array.source, array.check = source, check
    return array


def read(array: da.Array, index: tuple[int, ...]) -> Task | TaskRef:
    """Return a task's argument for one chunk. The check is inlined in it, which saves a task."""
    if isinstance(array, Pinned):
        return array.read(index)
    if not isinstance(array, _Checked):
        return TaskRef((array.name, *index))
    shape = tuple(sizes[position] for sizes, position in zip(array.chunks, index))
    check = functools.partial(array.check, shape=shape)
    return Task(None, check, TaskRef((array.source.name, *index)))


def rechunked(array: da.Array, chunks: Any) -> da.Array:
    """Return the array rechunked by tasks that check its chunks as they `read` them."""
    # A peer-to-peer rechunk needs every worker, and a frozen one would stop it.
    result = array.rechunk(chunks, method="tasks")
    if not isinstance(array, _Checked):
        return result
    reads = {(array.name, *index): read(array, index) for index in np.ndindex(array.numblocks)}
    layers, needs = dict(result.dask.layers), dict(result.dask.dependencies)
    for name in result.dask.dependents.get(array.name, ()):
        layers[name] = {key: task.substitute(reads, key) for key, task in layers[name].items()}
        needs[name] = {array.source.name}
    return da.Array(HighLevelGraph(layers, needs), result.name, result.chunks, meta=result._meta)


def source_of(array: Any) -> Any:
    """Return the array that the tasks which `read` this one depend on."""
    return array.source if isinstance(array, _Checked) else array


def identity_of(value: Any) -> Any:
    """Return what to tokenize for a value. Dask would confuse a matrix with its transpose."""
    if isinstance(value, np.ndarray):
        return np.ascontiguousarray(value)
    return (value.name, value.dtype, value.chunks) if isinstance(value, da.Array) else value
