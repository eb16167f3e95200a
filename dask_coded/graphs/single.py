"""The graph of a single product. Each part of each tile has N slots, and one decode:

plain:   a, b ──► multiply ×N ──► decode

coded:   a ──► survey ──► cut ──► encode ×N ──┐
                 notes ╳                      ├──► multiply ×N ──► decode
         b ──► survey ──► cut ──► encode ×N ──┘
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
from dask.task_spec import TaskRef

from dask_coded.codes.code import Side, is_plain
from dask_coded.codes.decoding import Goal
from dask_coded.codes.quorum import Quorum
from dask_coded.graphs import operands, shards, stored
from dask_coded.graphs.builder import Builder, Index, check_size, without
from dask_coded.graphs.lazy import read
from dask_coded.graphs.pairing import Pairing
from dask_coded.graphs.threads import kernel
from dask_coded.kernels import decode, encode, multiply, precision
from dask_coded.planning.plan import Plan
from dask_coded.planning.sizes import Axis, Chunks
from dask_coded.scheduling.roles import Product, Step

Products = Callable[[Index, int], Sequence[TaskRef]]


def build(pairing: Pairing, plan: Plan, tol: float | None = None) -> da.Array:
    """``plan`` must have been made for this pairing's `Problem`."""
    check_size(plan._tasks)
    *batch, rows, columns = plan.chunks
    inner = tuple(itertools.chain(*plan._inner))
    code, dtype, drop = plan.code, pairing.dtype, pairing.drop
    if stored.is_empty(inner, plan.chunks) and not all(pairing.sparse):
        meta = operands.empty_like(pairing.a, 1, dtype)
        return stored.zeros(without(plan.chunks, drop), meta)
    if any(pairing.sparse) and not is_plain(code):
        return _by_sparse(pairing, plan, inner, tol)

    a, b = _chunked(pairing.a, batch, rows, inner), _chunked(pairing.b, batch, inner, columns)
    builder = Builder(a, b, code, plan._inner, dtype, tol, drop)
    decoder: Callable[..., Any]
    if is_plain(code):
        quorum, decoder = Quorum(Goal(code)), decode.first
        products = _plain(builder, a, b, plan, dtype)
    else:
        quorum = Quorum(Goal(code), precision.headroom(dtype, Axis(inner).largest, tol))
        decoder = functools.partial(decode.tile, quorum=quorum, batch=len(batch))
        products = _coded(builder, a, b, plan, dtype)
    if all(pairing.sparse):
        meta = operands.sample_of(a).astype(dtype)
    else:
        meta = operands.empty_like(a, len(plan.chunks) - len(drop), dtype)
    return builder.tiled(
        products,
        decode=decoder,
        quorum=quorum,
        parts=len(plan._inner),
        chunks=plan.chunks,
        meta=meta,
        inputs=(a, b),
        drop=drop,
        predicted_seconds=plan.seconds,
    )


def _chunked(operand: Any, batch: Sequence[Chunks], *matrix: Chunks) -> da.Array:
    own = zip(operand.shape[:-2], batch[len(batch) - operand.ndim + 2 :])
    leading = [(1,) if length == 1 else chunks for length, chunks in own]
    return operands.in_chunks(operand, (*leading, *matrix))


def _index(operand: da.Array, tile: Index, *matrix: int) -> Index:
    """The operand's chunk for this tile, with its leading axes broadcast."""
    leading = zip(tile[len(tile) - operand.ndim : -2], operand.numblocks)
    return *(position % count for position, count in leading), *matrix


def _plain(builder: Builder, a: da.Array, b: da.Array, plan: Plan, dtype: Any) -> Products:
    role = Product(kernel(multiply.plain, dtype=dtype), follows=False)
    starts = list(itertools.accumulate(map(len, plan._inner), initial=0))

    def products(tile: Index, part: int) -> list[TaskRef]:
        pieces = range(starts[part], starts[part + 1])
        chunks = [read(a, _index(a, tile, tile[-2], k)) for k in pieces]
        chunks += [read(b, _index(b, tile, k, tile[-1])) for k in pieces]
        return [
            builder.add("multiply", (*tile, part, slot), role, *chunks)
            for slot in range(plan.code.shards)
        ]

    return products


def _coded(builder: Builder, a: da.Array, b: da.Array, plan: Plan, dtype: Any) -> Products:
    code, slots = plan.code, range(plan.code.shards)
    sides: tuple[Side, Side] = "left", "right"
    survey = [kernel(encode.survey, side=side, dtype=dtype, paired=True) for side in sides]
    cut = [Step(kernel(encode.cut, code=code, side=side)) for side in sides]
    combine = [
        [Step(kernel(encode.encode, code=code, side=side, slot=slot)) for slot in slots]
        for side in sides
    ]
    take_notes = Step(encode.notes)
    pair = Product(kernel(multiply.pair, dtype=dtype), follows=False)

    def products(tile: Index, part: int) -> list[TaskRef]:
        surveyed, notes = [], []
        chunks = _index(a, tile, tile[-2], part), _index(b, tile, part, tile[-1])
        for side, (operand, index) in enumerate(zip((a, b), chunks)):
            chunk = read(operand, index)
            surveyed.append(builder.add("survey", (side, *index), survey[side], chunk))
            notes.append(builder.add("notes", (side, *index), take_notes, surveyed[side]))
        stacks = [
            builder.add("cut", (*tile, part, side), cut[side], surveyed[side], notes[1 - side])
            for side in range(2)
        ]

        def product(slot: int) -> TaskRef:
            both = (
                builder.add("encode", (*tile, part, side, slot), combine[side][slot], stack)
                for side, stack in enumerate(stacks)
            )
            return builder.add("multiply", (*tile, part, slot), pair, *both)

        return [product(slot) for slot in slots]

    return products


def _by_sparse(pairing: Pairing, plan: Plan, inner: Chunks, tol: float | None) -> da.Array:
    """Only the dense operand is coded: a mixture of sparse blocks would fill up."""
    rows, columns = plan.chunks
    a = operands.in_chunks(pairing.a, (rows, inner))
    b = operands.in_chunks(pairing.b, (inner, columns))
    dense, sparse = (b, a) if pairing.sparse[0] else (a, b)
    side: Side = "right" if dense is b else "left"
    types = pairing.dtype, pairing.dtype
    coded = shards.encoded(dense, plan.code, side, *types, plan.stragglers, plan.workers)
    return stored.one_sided(
        coded,
        sparse,
        across=False,
        coded_first=dense is a,
        dtype=pairing.dtype,
        tol=tol,
        drop=pairing.drop,
    )
