"""The graph of a single product."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
from dask.task_spec import Task

from dask_coded.matmul import tiling
from dask_coded.matmul.builder import Builder, without
from dask_coded.matmul.pairing import Pairing
from dask_coded.matmul.tiling import tiled
from dask_coded.operands import chunking, validation
from dask_coded.operands.lazy import read
from dask_coded.operands.validation import check_size
from dask_coded.planning.plan import Plan
from dask_coded.planning.sizes import Chunks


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
    return tiled(
        Builder(a, b, *_identity(plan), dtype, tol, drop),
        plan._recipe,
        {"a": lambda *at: _chunk(a, at), "b": lambda *at: _chunk(b, (*at[:-2], at[-1], at[-2]))},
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


def _chunk(operand: da.Array, index: Sequence[int]) -> Any:
    """Return the argument that reads one chunk, with the leading axes broadcast."""
    own = zip(index[len(index) - operand.ndim :], operand.numblocks)
    return read(operand, tuple(position % count for position, count in own))
