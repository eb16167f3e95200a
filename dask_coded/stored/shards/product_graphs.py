"""The graphs that use shards: products with an uncoded operand or with a partner, and decoding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from dask_coded.matmul.builder import Builder, Index, without
from dask_coded.matmul.tiling import is_empty, tiled, zeros
from dask_coded.operands import chunking, validation
from dask_coded.operands.lazy import read
from dask_coded.operands.validation import Operand, check_size
from dask_coded.planning.plan import Plan
from dask_coded.planning.recipes import stored as recipes
from dask_coded.planning.recipes.recipe import Recipe
from dask_coded.planning.recipes.stored import OneSided
from dask_coded.planning.sizes import Chunks
from dask_coded.stored.shards.shard_graphs import Shards

# A smaller NumPy operand travels inside the tasks. That saves a hop, and a worker to depend on.
_INLINE_BYTES = 2**20


def fits_in_tasks(other: Operand, summed: Chunks) -> bool:
    is_small = isinstance(other, np.ndarray) and other.nbytes <= _INLINE_BYTES
    return is_small and not validation.is_unknown(summed)


def one_sided(
    product: OneSided,
    shards: Shards,
    other: Operand,
    drop: tuple[int, ...] = (),
    forecast: Plan | None = None,
) -> da.Array:
    chunks, order = product.chunks, product.order
    meta = chunking.empty_like(shards.meta, 2 - len(drop), product.dtype)
    if is_empty(product.summed, chunks):
        return zeros(without(chunks, drop), meta)
    check_size(shards.count * len(product.free))
    wanted = (product.summed, product.free)[order]
    pieces = _inline_pieces(other, wanted) if product.other == "inline" else {}
    other = chunking.in_chunks(other, wanted) if product.other == "chunks" else other

    def piece(*index: int) -> Any:
        return pieces[index[order]] if pieces else read(other, index[order])

    settled = product.across, product.stored_is_left, product.dtype, product.tol
    return tiled(
        Builder(shards.name, other, chunks, *settled, drop),
        product.recipe(),
        {"shards": shards.ref, "other": piece},
        chunks=chunks,
        meta=meta,
        inputs=(shards, other),
        drop=drop,
        forecast=forecast,
        warns=product.tol is None,
    )


def _inline_pieces(other: Operand, chunks: Sequence[Chunks]) -> dict[Index, np.ndarray]:
    indices, slices = np.ndindex(*map(len, chunks)), da.core.slices_from_chunks(chunks)
    return {index: other[part].copy() for index, part in zip(indices, slices)}


def _partner(shards: Shards) -> Callable[..., Any]:
    return lambda inner, outer, slot: shards.ref(outer, inner, slot)


def paired(
    recipe: Recipe, left: Shards, right: Shards, dtype: np.dtype, tol: float | None, forecast: Plan
) -> da.Array:
    chunks, meta = (left.outer, right.outer), left.meta.astype(dtype)
    if is_empty(left.inner, chunks):
        return zeros(chunks, meta)
    return tiled(
        Builder(left.name, right.name, dtype, tol),
        recipe,
        {"shards": left.ref, "other": _partner(right)},
        chunks=chunks,
        meta=meta,
        inputs=(left, right),
        forecast=forecast,
        warns=tol is None,
    )


def decoded(shards: Shards, *, warns: bool = True) -> da.Array:
    return tiled(
        Builder(shards.name, "decoded", warns),
        recipes.decoded(shards),
        {"shards": shards.ref},
        chunks=(shards.outer, shards.inner)[:: 1 if shards.side == "left" else -1],
        meta=shards.meta,
        inputs=(shards,),
        warns=warns,
    )
