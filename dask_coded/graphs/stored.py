"""The graphs that use shards: products with an uncoded operand or with a partner, and decoding."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from dask_coded.codes.code import cuts, outer_axis
from dask_coded.codes.decoding import Goal
from dask_coded.codes.quorum import Quorum
from dask_coded.graphs import operands
from dask_coded.graphs.builder import Builder, Index, check_size, without
from dask_coded.graphs.lazy import read
from dask_coded.graphs.operands import Operand
from dask_coded.graphs.shards import Shards, aliases
from dask_coded.graphs.threads import kernel
from dask_coded.kernels import bundles, decode, multiply, precision
from dask_coded.planning.sizes import NARROW, Axis, Chunks
from dask_coded.scheduling.roles import Product, Step, alias

# A smaller NumPy operand travels inside the tasks. That saves a hop, and a worker to depend on.
_INLINE_BYTES = 2**20


def one_sided(
    shards: Shards,
    other: Operand,
    *,
    across: bool,
    coded_first: bool,
    dtype: np.dtype,
    tol: float | None,
    drop: tuple[int, ...] = (),
    free: Chunks | None = None,
) -> da.Array:
    """The coded matrix times ``other``, or ``other`` times it.

    The sum runs along the shards' inner axis, or ``across`` their outer one. ``free`` gives the
    chunks of the axis of ``other`` that is not summed.
    """
    code, side = shards.code, shards.side
    summed, kept = (shards.outer, shards.inner) if across else (shards.inner, shards.outer)
    order = slice(None, None, 1 if coded_first else -1)
    own_summed, own_free = operands.chunks_of(other)[order]
    operands.check_aligned(summed, own_summed)
    chunks = (kept, free or own_free)[order]
    if is_empty(summed, chunks):
        return zeros(without(chunks, drop), shards.meta.astype(dtype))
    check_size(shards.count * len(free or own_free))

    other, pieces = _pieces(other, (summed, free or own_free)[order])
    groups = shards.bundles(narrow=sum(own_free) <= NARROW)
    builder = Builder(shards.name, other, chunks, groups, across, coded_first, dtype, tol, drop)
    quorum = Quorum(Goal(code, side), product_headroom(shards, dtype, tol))
    orientation: dict[str, Any] = {"across": across, "flip": coded_first}
    blocks = cuts(code, outer_axis(side) if across else "p")
    product = kernel(multiply.one_sided, cuts=blocks, dtype=dtype, **orientation)
    decoder = functools.partial(decode.tile, quorum=quorum, **orientation)
    if len(groups[0]) > 1:
        product = functools.partial(bundles.multiply, product)
        decoder = functools.partial(bundles.decode, decoder, None if across else 1 - coded_first)
    if not across:
        chunks = (tuple(sum(kept[i] for i in group) for group in groups), free or own_free)[order]
    role = Product(product)

    def products(tile: Index, part: int) -> list[TaskRef]:
        own, others = tile[order]
        group, inner = (groups[part], own) if across else (groups[own], part)
        summed_chunks = group if across else [inner] * len(group)
        met = [pieces[(k, others) if coded_first else (others, k)] for k in summed_chunks]
        held = (
            [shards.ref((outer, inner), slot) for outer in group] for slot in range(code.shards)
        )
        return [
            builder.add("multiply", (*tile, part, slot), role, *refs, *met)
            for slot, refs in enumerate(held)
        ]

    return builder.tiled(
        products,
        decode=decoder,
        quorum=quorum,
        parts=len(groups if across else summed),
        chunks=chunks,
        meta=operands.empty_like(shards.meta, 2 - len(drop), dtype),
        inputs=(shards, other),
        drop=drop,
    )


def _pieces(other: Operand, chunks: Sequence[Chunks]) -> tuple[Operand, dict[Index, Any]]:
    """The operand, and what stands in a task for each of its chunks."""
    known = not any(map(operands.is_unknown, chunks))
    if known and isinstance(other, np.ndarray) and other.nbytes <= _INLINE_BYTES:
        indices, slices = np.ndindex(*map(len, chunks)), da.core.slices_from_chunks(chunks)
        return other, {index: other[part].copy() for index, part in zip(indices, slices)}
    other = operands.in_chunks(other, chunks)
    return other, {index: read(other, index) for index in np.ndindex(other.numblocks)}


def product_headroom(shards: Shards, dtype: np.dtype, tol: float | None) -> float:
    """Shards round as their own type does, whatever the type of the result."""
    inner = Axis(shards.inner).largest
    if precision.is_exact(dtype):
        return precision.headroom(dtype, inner)
    tol = tol or max(map(precision.default_tol, (shards.coded_as, dtype)))
    return precision.headroom(precision.working(shards.coded_as), inner, tol)


def paired(left: Shards, right: Shards, dtype: np.dtype, tol: float | None) -> da.Array:
    """The product of two matrices whose codes and inner chunks are equal."""
    code, chunks = left.code, (left.outer, right.outer)
    meta = left.meta.astype(dtype)
    if is_empty(left.inner, chunks):
        return zeros(chunks, meta)
    check_size(left.count * len(right.outer) + right.count)
    builder = Builder(left.name, right.name, dtype, tol)
    quorum = Quorum(Goal(code), min(product_headroom(one, dtype, tol) for one in (left, right)))
    pair, borrow = Product(kernel(multiply.pair, dtype=dtype)), Step(alias)

    def products(tile: Index, part: int) -> list[TaskRef]:
        def product(slot: int) -> TaskRef:
            position = tile[1], part
            partner = builder.add("alias", (*position, slot), borrow, right.ref(position, slot))
            own = left.ref((tile[0], part), slot)
            return builder.add("multiply", (*tile, part, slot), pair, own, partner)

        return [product(slot) for slot in range(code.shards)]

    return builder.tiled(
        products,
        decode=functools.partial(decode.tile, quorum=quorum),
        quorum=quorum,
        parts=len(left.inner),
        chunks=chunks,
        meta=meta,
        inputs=(left, right),
    )


def decoded(shards: Shards) -> da.Array:
    order = slice(None, None, 1 if shards.side == "left" else -1)
    chunks = (shards.outer, shards.inner)[order]
    builder = Builder(shards.name, "decoded")

    def every(tile: Index, part: int) -> list[TaskRef]:
        outer, inner = tile[order]
        return aliases(builder, shards, (outer, inner))

    return builder.tiled(
        every,
        decode=functools.partial(decode.chunk, quorum=shards.quorum),
        quorum=shards.quorum,
        parts=1,
        chunks=chunks,
        meta=shards.meta,
        inputs=(shards,),
    )


def is_empty(inner: Chunks, chunks: Sequence[Chunks]) -> bool:
    """Whether a result in these chunks is `zeros`. Sizes that are unknown need real tasks."""
    return 0 in map(sum, (inner, *chunks)) and not any(map(operands.is_unknown, chunks))


def zeros(chunks: Sequence[Chunks], like: Any) -> da.Array:
    """The product of operands that have no entries."""
    check_size(math.prod(map(len, chunks)))
    shape = tuple(map(sum, chunks))
    meta = operands.empty_like(like, len(shape), like.dtype)
    return da.zeros(shape, chunks=tuple(chunks), dtype=like.dtype, meta=meta)
