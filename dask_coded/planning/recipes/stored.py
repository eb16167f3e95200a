"""The recipes that use shards. A product runs where its shard lies.

A tile of ``X @ w`` is decoded from the products of any K shards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.code import cuts, outer_axis
from dask_coded.coding.decoding import Goal
from dask_coded.coding.kernels import decode, multiply, restore, stored
from dask_coded.coding.quorum import Quorum
from dask_coded.planning.encoding import Encoding
from dask_coded.planning.recipes.recipe import SLOT, Arithmetic, Recipe, Source, Stage
from dask_coded.planning.sizes import NARROW, Axis, Chunks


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
    is_persisted: bool = True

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

    @cached_property
    def bundles(self) -> list[range]:
        is_narrow = sum(self.free) <= NARROW
        return self.encoding.bundles(math.inf if is_narrow and self.is_persisted else 1)

    @property
    def chunks(self) -> tuple[Chunks, ...]:
        """Of the result."""
        held = self.encoding
        if self.across:
            kept = held.inner
        else:
            kept = tuple(sum(held.outer[index] for index in bundle) for bundle in self.bundles)
        return (kept, self.free)[self.order]

    @property
    def product(self) -> Callable[..., Any]:
        """The kernel that takes a bundle's shards, and then the other operand's chunks."""
        held, across = self.encoding, self.across
        one = partial(
            stored.times,
            cuts=cuts(held.code, outer_axis(held.side) if across else "p"),
            across=across,
            flip=self.flip,
            dtype=self.dtype,
        )
        return partial(stored.each, one, across=across)

    @property
    def decode(self) -> Callable[..., Any]:
        axis = None if self.across else 1 - self.flip
        return partial(decode.bundle, axis=axis, across=self.across, flip=self.flip)

    def recipe(self) -> Recipe:
        held, width = self.encoding, Axis(self.free).largest
        item = precision.working(np.promote_types(self.dtype, held.coded_as)).itemsize
        rows, columns = Axis(held.outer).length / len(self.bundles), Axis(held.inner).largest
        own = math.ceil(rows / held.blocks), math.ceil(columns / held.code.p)
        kept, summed = own[:: -1 if self.across else 1]
        met = held.blocks if self.across else held.code.p
        output = kept * width * met * item
        tile_bytes = (columns if self.across else rows) * width * item

        unit, other_bytes = ("bundle", "inner", "free"), Axis(self.summed).largest * width * item
        other = Source("other", ("outer" if self.across else "inner", "free"), other_bytes)
        product = Stage("multiply", (*unit, SLOT), (_shards(held), other), self.product, output)
        copies = 2 * self.quorum.fewest * output + 3 * tile_bytes
        last = Stage("decode", unit, (product,), self.decode, tile_bytes, copies)
        own_axes = ("inner",) if self.across else ("bundle",)
        tile = (own_axes, ("free",)) if self.flip else (("free",), own_axes)
        arithmetic = Arithmetic(kept, summed, width * met, _weight(self.dtype, item))
        return _recipe(held, last, self.quorum, tile, arithmetic, self.bundles, len(self.free))


def paired(left: Encoding, right: Encoding, dtype: np.dtype, tol: float | None) -> Recipe:
    """The product of two matrices of mixtures, whose codes and inner chunks are equal."""
    code, item = left.code, precision.working(np.promote_types(dtype, left.coded_as)).itemsize
    height, length, width = (Axis(each).largest for each in (left.outer, left.inner, right.outer))
    rows, inner, columns = map(math.ceil, (height / code.m, length / code.p, width / code.n))
    quorum = Quorum(Goal(code), min(each.headroom_for(dtype, tol) for each in (left, right)))
    unit, output, tile_bytes = (
        ("bundle", "free", "inner"),
        rows * columns * item,
        height * width * item,
    )
    reads, pair = (_shards(left), _partner(right.shard_bytes)), partial(multiply.pair, dtype=dtype)
    product = Stage("multiply", (*unit, SLOT), reads, pair, output)
    copies = 2 * quorum.fewest * output + 3 * tile_bytes
    last = Stage("decode", unit, (product,), decode.tile, tile_bytes, copies)
    arithmetic, tile = (
        Arithmetic(rows, inner, columns, _weight(dtype, item)),
        (("bundle",), ("free",)),
    )
    return _recipe(left, last, quorum, tile, arithmetic, left.bundles(1), len(right.outer))


def decoded(held: Encoding) -> Recipe:
    """The matrix itself."""
    unit, nbytes = ("bundle", "inner"), held.shard_bytes * held.quorum.fewest
    send = Stage("alias", (*unit, SLOT), (_shards(held),), stored.alias, held.shard_bytes)
    last = Stage("decode", unit, (send,), restore.chunk, nbytes, 2 * nbytes)
    tile = (("bundle",), ("inner",))[:: 1 if held.side == "left" else -1]
    return _recipe(held, last, held.quorum, tile, Arithmetic(1, 1, 1, 0), held.bundles(1))


def _shards(held: Encoding) -> Source:
    return Source("shards", ("outer", "inner", SLOT), held.shard_bytes, stored=True)


def _partner(nbytes: float) -> Stage:
    """Under a second name, so that one which has to travel leaves no copy under the first."""
    shards = Source("other", ("inner", "free", SLOT), nbytes, stored=True)
    return Stage("alias", shards.axes, (shards,), stored.alias, nbytes, is_view=True)


def _weight(dtype: np.dtype, item: int) -> float:
    return item / 4 * (2 if dtype.kind == "c" else 1)


def _recipe(
    held: Encoding,
    last: Stage,
    quorum: Quorum,
    tile: tuple[tuple[str, ...], ...],
    arithmetic: Arithmetic,
    bundles: Sequence[range],
    free: int = 1,
) -> Recipe:
    counts = {"outer": len(held.outer), "inner": len(held.inner), "bundle": len(bundles)}
    counts |= {"free": free, SLOT: held.code.shards}
    return Recipe(last, quorum, tile, counts, arithmetic, {"outer": "bundle"}, bundles)
