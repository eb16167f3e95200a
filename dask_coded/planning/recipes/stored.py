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
    """A stored matrix and an operand that is not mixed. This settles which way round they lie."""

    encoding: Encoding
    free: Chunks  # of the other operand's axis that is not summed
    dtype: np.dtype
    across: bool = False  # the sum runs along the shards' outer axis
    flip: bool = True  # the stored matrix is on the left
    tol: float | None = None
    other: Literal["inline", "chunks"] = "inline"

    @property
    def order(self) -> slice:
        """Puts a pair in the order of the product, from what belongs to the stored matrix."""
        return slice(None, None, 1 if self.flip else -1)

    @property
    def summed(self) -> Chunks:
        return self.encoding.outer if self.across else self.encoding.inner

    @property
    def quorum(self) -> Quorum:
        held = self.encoding
        return Quorum(Goal(held.code, held.side), held.headroom_for(self.dtype, self.tol))

    @property
    def chunks(self) -> tuple[Chunks, ...]:
        """The chunks of the result."""
        kept = self.encoding.inner if self.across else self.encoding.outer
        return (kept, self.free)[self.order]

    def recipe(self) -> Recipe:
        held, across, width = self.encoding, self.across, Axis(self.free).largest
        item = precision.working(np.promote_types(self.dtype, held.coded_as)).itemsize
        rows, columns = Axis(held.outer).largest, Axis(held.inner).largest
        height, length = math.ceil(rows / held.blocks), math.ceil(columns / held.code.p)
        kept, summed = (length, height) if across else (height, length)
        met = held.blocks if across else held.code.p  # the blocks that each shard multiplies
        output = kept * width * met * item
        tile_bytes = (columns if across else rows) * width * item

        kept_axis, summed_axis = ("inner", "outer") if across else ("outer", "inner")
        other = Source("other", (summed_axis, "free"), Axis(self.summed).largest * width * item)
        how: dict[str, Any] = {"across": across, "flip": self.flip}
        met_cuts = cuts(held.code, outer_axis(held.side) if across else "p")
        times = partial(multiply.one_sided, cuts=met_cuts, dtype=self.dtype, **how)
        unit = "outer", "inner", "free"
        product = Stage("multiply", (*unit, SLOT), (_shards(held), other), times, output)
        copies = 2 * self.quorum.fewest * output + 3 * tile_bytes
        last = Stage("decode", unit, (product,), partial(decode.tile, **how), tile_bytes, copies)
        arithmetic = Arithmetic(kept, summed, width * met, _weight(self.dtype, item))
        tile = ((kept_axis,), ("free",)) if self.flip else (("free",), (kept_axis,))
        return _recipe(held, last, self.quorum, tile, arithmetic, len(self.free))


def paired(left: Encoding, right: Encoding, dtype: np.dtype, tol: float | None) -> Recipe:
    """The product of two matrices of mixtures, whose codes and inner chunks are equal."""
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


def decoded(held: Encoding) -> Recipe:
    """The matrix itself."""
    unit, nbytes = ("outer", "inner"), held.shard_bytes * held.quorum.fewest
    send = Stage("alias", (*unit, SLOT), (_shards(held),), identity, held.shard_bytes)
    last = Stage("decode", unit, (send,), restore.chunk, nbytes, 2 * nbytes)
    tile = (("outer",), ("inner",))[:: 1 if held.side == "left" else -1]
    return _recipe(held, last, held.quorum, tile, Arithmetic(1, 1, 1, 0))


def _shards(held: Encoding) -> Source:
    return Source("shards", ("outer", "inner", SLOT), held.shard_bytes, stored=True)


def _partner(nbytes: float) -> Stage:
    """Under a second name, so that one which has to travel leaves no copy under the first."""
    shards = Source("other", ("inner", "free", SLOT), nbytes, stored=True)
    return Stage("alias", shards.axes, (shards,), identity, nbytes, is_view=True)


def _weight(dtype: np.dtype, item: int) -> float:
    return item / 4 * (2 if dtype.kind == "c" else 1)


def _recipe(
    held: Encoding,
    last: Stage,
    quorum: Quorum,
    tile: tuple[tuple[str, ...], ...],
    arithmetic: Arithmetic,
    free: int = 1,
) -> Recipe:
    counts = {"outer": len(held.outer), "inner": len(held.inner)}
    counts |= {"free": free, SLOT: held.code.shards}
    return Recipe(last, quorum, tile, counts, arithmetic)
