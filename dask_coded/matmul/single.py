"""The graph of a single product."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task

from dask_coded.matmul import tiling
from dask_coded.matmul.builder import Builder, without
from dask_coded.matmul.pairing import Pairing
from dask_coded.matmul.tiling import tiled
from dask_coded.operands import chunking, validation
from dask_coded.operands.lazy import Pinned, read
from dask_coded.operands.validation import check_size
from dask_coded.planning.plan import Plan
from dask_coded.planning.sizes import Chunks

_INLINED_BYTES = 2**21  # in all of the tasks together


def build(pairing: Pairing, plan: Plan, tol: float | None = None) -> da.Array:
    """Return the lazy product. ``plan`` must have been made for this pairing's `problem`."""
    check_size(plan._tasks)
    *batch, rows, columns = plan.chunks
    inner = tuple(itertools.chain(*plan._inner))
    dtype, drop = pairing.dtype, pairing.drop
    if tiling.is_empty(inner, plan.chunks) and not all(pairing.sparse):
        meta = chunking.empty_like(pairing.a, 1, dtype)
        return tiling.zeros(without(plan.chunks, drop), meta)
    if plan._recipe.is_symmetric:
        return _triangle(pairing, plan, inner)
    a, b = _chunked(pairing.a, batch, rows, inner), _chunked(pairing.b, batch, inner, columns)
    if all(pairing.sparse):
        meta = validation.sample_of(a).astype(dtype)
    else:
        meta = chunking.empty_like(a, len(plan.chunks) - len(drop), dtype)
    left = _reader(a, _is_inlined(pairing.a, pairing.b, plan))
    right = _reader(b, _is_inlined(pairing.b, pairing.a, plan))
    return tiled(
        Builder(a, b, *_identity(plan), dtype, tol, drop),
        plan._recipe,
        {"a": lambda *at: left(at), "b": lambda *at: right((*at[:-2], at[-1], at[-2]))},
        chunks=plan.chunks,
        meta=meta,
        inputs=(a, b),
        drop=drop,
        forecast=plan,
    )


def _identity(plan: Plan) -> tuple[Any, ...]:
    """Return the parts of a plan that the tasks' token needs, beside the rechunked operands."""
    return plan.code, plan._inner


def _triangle(pairing: Pairing, plan: Plan, inner: Chunks) -> da.Array:
    """Return a matrix times its own transpose, reading both from the same chunks."""
    is_left = pairing.original == 0
    order = slice(None, None, 1 if is_left else -1)
    matrix = chunking.in_chunks(pairing.a if is_left else pairing.b, (plan.chunks[0], inner)[order])

    def chunk(*at: int, turned: bool) -> Any:
        own = read(matrix, at[order])
        return Task(None, operator.attrgetter("T"), own) if turned else own

    return tiled(
        Builder(matrix, "triangle", is_left, *_identity(plan), pairing.dtype),
        plan._recipe,
        {"a": partial(chunk, turned=not is_left), "b": partial(chunk, turned=is_left)},
        chunks=plan.chunks,
        meta=chunking.empty_like(matrix, 2, pairing.dtype),
        inputs=(matrix,),
        forecast=plan,
    )


def _chunked(operand: Any, batch: Sequence[Chunks], *matrix: Chunks) -> da.Array:
    own = zip(operand.shape[:-2], batch[len(batch) - operand.ndim + 2 :])
    leading = [(1,) if length == 1 else chunks for length, chunks in own]
    return chunking.in_chunks(operand, (*leading, *matrix))


def _is_inlined(operand: Any, partner: Any, plan: Plan) -> bool:
    """Return whether an operand travels inside the tasks, which spares each holder a fetch."""
    is_small = type(operand) is np.ndarray and operand.nbytes * plan._tasks <= _INLINED_BYTES
    return is_small and isinstance(partner, Pinned)


def _reader(chunked: da.Array, is_inlined: bool) -> Callable[[Sequence[int]], Any]:
    """Return the function that gives a task's argument for a chunk, with leading axes broadcast."""

    def argument(index: Sequence[int]) -> Any:
        own = zip(index[len(index) - chunked.ndim :], chunked.numblocks)
        position = tuple(each % count for each, count in own)
        if is_inlined:
            return DataNode(None, chunked.dask[chunked.name, *position])
        return read(chunked, position)

    return argument
