"""The recipes that use shards. A product runs where its shard lies.

A tile of ``X @ w`` is decoded from the products of any K shards.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from tlz import identity

from dask_coded.coding import precision
from dask_coded.coding.code import cuts, outer_axis
from dask_coded.coding.decoding import Goal
from dask_coded.coding.kernels import decode, multiply, restore
from dask_coded.coding.quorum import Quorum
from dask_coded.planning.encoding import Encoding
from dask_coded.planning.recipes.recipe import SLOT, Arithmetic, Recipe, Source, Stage
from dask_coded.planning.sizes import Axis, Chunks


@dataclass(frozen=True)
class OneSided:
    """A product of a stored matrix and an uncoded operand, with their orientation settled."""

    encoding: Encoding
    free: Chunks  # of the other operand's axis that is not summed
    dtype: np.dtype
    across: bool = False  # the sum runs along the shards' outer axis
    stored_is_left: bool = True
    tol: float | None = None
    other: Literal["inline", "chunks"] = "inline"

    @property
    def order(self) -> slice:
        """The slice that puts a pair in the product's order, given the stored matrix's first."""
        return slice(None, None, 1 if self.stored_is_left else -1)

    @property
    def summed(self) -> Chunks:
        return self.encoding.outer if self.across else self.encoding.inner

    @property
    def quorum(self) -> Quorum:
        encoding = self.encoding
        return Quorum(
            Goal(encoding.code, encoding.side), encoding.headroom_for(self.dtype, self.tol)
        )

    @property
    def chunks(self) -> tuple[Chunks, ...]:
        """The chunks of the result."""
        kept = self.encoding.inner if self.across else self.encoding.outer
        return (kept, self.free)[self.order]

    def recipe(self) -> Recipe:
        encoding, across, width = self.encoding, self.across, Axis(self.free).largest
        item = precision.working(np.promote_types(self.dtype, encoding.coded_as)).itemsize
        rows, columns = Axis(encoding.outer).largest, Axis(encoding.inner).largest
        height, length = math.ceil(rows / encoding.blocks), math.ceil(columns / encoding.code.p)
        kept, summed = (length, height) if across else (height, length)
        met = (
            encoding.blocks if across else encoding.code.p
        )  # the blocks that each shard multiplies
        output = kept * width * met * item
        tile_bytes = (columns if across else rows) * width * item

        kept_axis, summed_axis = ("inner", "outer") if across else ("outer", "inner")
        other = Source("other", (summed_axis, "free"), Axis(self.summed).largest * width * item)
        how: dict[str, Any] = {"across": across, "flip": self.stored_is_left}
        met_cuts = cuts(encoding.code, outer_axis(encoding.side) if across else "p")
        times = partial(multiply.one_sided, cuts=met_cuts, dtype=self.dtype, **how)
        unit = "outer", "inner", "free"
        product = Stage("multiply", (*unit, SLOT), (_shards(encoding), other), times, output)
        copies = 2 * self.quorum.fewest * output + 3 * tile_bytes
        last = Stage("decode", unit, (product,), partial(decode.tile, **how), tile_bytes, copies)
        arithmetic = Arithmetic(kept, summed, width * met, _weight(self.dtype, item))
        tile = ((kept_axis,), ("free",)) if self.stored_is_left else (("free",), (kept_axis,))
        return _recipe(encoding, last, self.quorum, tile, arithmetic, len(self.free))


def paired(left: Encoding, right: Encoding, dtype: np.dtype, tol: float | None) -> Recipe:
    """Return the recipe for two matrices of shards, with one code and the same inner chunks."""
    code, item = left.code, precision.working(np.promote_types(dtype, left.coded_as)).itemsize
    height, length, width = (Axis(each).largest for each in (left.outer, left.inner, right.outer))
    rows, inner, columns = map(math.ceil, (height / code.m, length / code.p, width / code.n))
    quorum = Quorum(Goal(code), min(each.headroom_for(dtype, tol) for each in (left, right)))
    unit = "outer", "free", "inner"
    output, tile_bytes = rows * columns * item, height * width * item
    reads, pair = (_shards(left), _partner(right.shard_bytes)), partial(multiply.pair, dtype=dtype)
    product = Stage("multiply", (*unit, SLOT), reads, pair, output)
    copies = 2 * quorum.fewest * output + 3 * tile_bytes
    last = Stage("decode", unit, (product,), decode.tile, tile_bytes, copies)
    arithmetic = Arithmetic(rows, inner, columns, _weight(dtype, item))
    return _recipe(left, last, quorum, (("outer",), ("free",)), arithmetic, len(right.outer))


def decoded(encoding: Encoding) -> Recipe:
    """Return the recipe that decodes the matrix itself."""
    unit, nbytes = ("outer", "inner"), encoding.shard_bytes * encoding.quorum.fewest
    send = Stage("alias", (*unit, SLOT), (_shards(encoding),), identity, encoding.shard_bytes)
    last = Stage("decode", unit, (send,), restore.chunk, nbytes, 2 * nbytes)
    tile = (("outer",), ("inner",))[:: 1 if encoding.side == "left" else -1]
    return _recipe(encoding, last, encoding.quorum, tile, Arithmetic(1, 1, 1, 0))


def _shards(encoding: Encoding) -> Source:
    return Source("shards", ("outer", "inner", SLOT), encoding.shard_bytes, stored=True)


def _partner(nbytes: float) -> Stage:
    """Return the other operand's shards under new keys, so that a transfer leaves no copy."""
    shards = Source("other", ("inner", "free", SLOT), nbytes, stored=True)
    return Stage("alias", shards.axes, (shards,), identity, nbytes, is_view=True)


def _weight(dtype: np.dtype, item: int) -> float:
    return item / 4 * (2 if dtype.kind == "c" else 1)


def _recipe(
    encoding: Encoding,
    last: Stage,
    quorum: Quorum,
    tile: tuple[tuple[str, ...], ...],
    arithmetic: Arithmetic,
    free: int = 1,
) -> Recipe:
    counts = {"outer": len(encoding.outer), "inner": len(encoding.inner)}
    counts |= {"free": free, SLOT: encoding.code.shards}
    return Recipe(last, quorum, tile, counts, arithmetic)
