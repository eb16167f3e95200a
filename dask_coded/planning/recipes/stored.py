"""The recipes that use shards. A product runs where its shard lies.

A tile of ``X @ w`` is decoded from one product of each data slot, or from any K. Where products are
large, or need an operand each, every block has a decode of its own: it takes that block's product,
or else those of any K others.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from dask_coded.codes.code import cuts, outer_axis
from dask_coded.codes.decoding import Goal
from dask_coded.codes.padding import spans
from dask_coded.codes.quorum import Quorum
from dask_coded.kernels import decode, multiply, precision, restore, stored
from dask_coded.planning import tolerance
from dask_coded.planning.encoding import Encoding
from dask_coded.planning.recipes.recipe import BLOCK, SLOT, Arithmetic, Recipe, Source, Stage
from dask_coded.planning.sizes import NARROW, Axis, Chunks

# Smaller results are sooner sent to one worker than given a task each.
_LARGE_BYTES = 2**21


@dataclass(frozen=True)
class OneSided:
    """A stored matrix and an operand that is not mixed. This settles which way round they lie."""

    encoding: Encoding
    free: Chunks  # of the other operand's axis that is not summed
    dtype: np.dtype
    across: bool = False  # the sum runs along the shards' outer axis
    flip: bool = True  # the stored matrix is on the left
    tol: float | None = None
    other: Literal["inline", "chunks", "copies"] = "inline"  # copies lie beside each shard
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
    def by_block(self) -> bool:
        held = self.encoding
        if len(held.data) < 2 or self.across:
            return len(held.data) > 1
        nbytes = Axis(held.outer).largest * Axis(self.free).largest * self.dtype.itemsize
        is_large = sum(self.free) > NARROW and nbytes >= held.blocks * _LARGE_BYTES
        return is_large and all(rows >= held.blocks**2 for rows in held.outer)

    @cached_property
    def bundles(self) -> list[range]:
        is_narrow, blocks = sum(self.free) <= NARROW, self.encoding.blocks
        most = math.inf if is_narrow else blocks if self.by_block and self.across else 1
        return self.encoding.bundles(most if self.is_persisted else 1)

    @property
    def chunks(self) -> tuple[Chunks, ...]:
        """Of the result."""
        held = self.encoding
        if self.across:
            kept = held.inner
        elif self.by_block:
            kept = block_lengths(held)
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
            work=self._work,
        )
        return partial(stored.each, one, across=across)

    @property
    def cut(self) -> Callable[..., Any]:
        return partial(stored.rows_for, count=self.encoding.blocks, flip=self.flip)

    @property
    def decode(self) -> Callable[..., Any]:
        axis = None if self.across else 1 - self.flip
        return partial(decode.bundle, axis=axis, across=self.across, flip=self.flip)

    @property
    def _work(self) -> np.dtype:
        """Data shards multiply in the result's type, unless decoding would magnify its error."""
        held, dtype = self.encoding, self.dtype
        is_lesser = precision.default_tol(dtype) > precision.default_tol(held.coded_as)
        if not is_lesser or self.across or len(held.data) < 2:
            return dtype
        headroom = precision.headroom(dtype, Axis(held.inner).largest, self.tol)
        quorum, shards = replace(self.quorum, headroom=headroom), held.code.shards
        is_enough = tolerance.tolerates(quorum, shards, shards - quorum.fewest)
        return dtype if is_enough else precision.widest(dtype)

    def recipe(self) -> Recipe:
        held, width = self.encoding, Axis(self.free).largest
        item = precision.working(np.promote_types(self.dtype, held.coded_as)).itemsize
        rows, columns = Axis(held.outer).length / len(self.bundles), Axis(held.inner).largest
        own = math.ceil(rows / held.blocks), math.ceil(columns / held.code.p)
        kept, summed = own[:: -1 if self.across else 1]
        met = 1 if self.by_block else held.blocks if self.across else held.code.p
        output = kept * width * met * item
        tile_bytes = output if self.by_block else (columns if self.across else rows) * width * item

        unit, block = ("bundle", "inner", "free"), (BLOCK,) * self.by_block
        given, kernel, other = block * self.across, self.product, self._other(item)
        if given and self.other == "inline":
            kernel = partial(kernel, cut=self.cut)
        elif given:
            axes, nbytes = (*other.axes, BLOCK), other.nbytes / held.blocks
            other = Stage("cut", axes, (other,), self.cut, nbytes, is_view=True, given=given)
        kernel = partial(stored.summed, kernel) if self.across else kernel
        reads = _shards(held), other
        product = Stage("multiply", (*unit, *given, SLOT), reads, kernel, output, given=given)
        is_view = self.by_block or len(held.data) == 1
        copies = tile_bytes if held.data else 2 * self.quorum.fewest * output + 3 * tile_bytes
        last = Stage("decode", (*unit, *block), (product,), self.decode, tile_bytes)
        last = replace(last, copies=copies * (not is_view), is_view=is_view)
        own_axes = ("inner",) if self.across else ("bundle", *block)
        tile = (own_axes, ("free",)) if self.flip else (("free",), own_axes)
        arithmetic = Arithmetic(kept, summed, width * met, _weight(self.dtype, item))
        return _recipe(held, last, self.quorum, tile, arithmetic, self.bundles, len(self.free))

    def _other(self, item: int) -> Source | Stage:
        axes = "outer" if self.across else "inner", "free"
        nbytes = Axis(self.summed).largest * Axis(self.free).largest * item
        return _partner(nbytes) if self.other == "copies" else Source("other", axes, nbytes)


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


def decoded(held: Encoding, *, by_block: bool = False) -> Recipe:
    """The matrix itself: in its chunks, or with each data shard a chunk where it lies."""
    unit, block = ("bundle", "inner"), (BLOCK,) * by_block
    nbytes = held.shard_bytes * (1 if by_block else held.quorum.fewest)
    send = Stage("alias", (*unit, SLOT), (_shards(held),), stored.alias, held.shard_bytes)
    last = Stage("decode", (*unit, *block), (send,), restore.chunk, nbytes, 2 * nbytes)
    tile = (("bundle", *block), ("inner",))[:: 1 if held.side == "left" else -1]
    return _recipe(held, last, held.quorum, tile, Arithmetic(1, 1, 1, 0), held.bundles(1))


def summed_over_blocks(
    held: Encoding, function: Callable[..., Any], dtype: np.dtype, *, is_persisted: bool
) -> Recipe:
    """The sum of ``function(*blocks)``, a square of the inner length, such as a Gram matrix.

    Parity cannot stand in for a step that is not linear, so a block that is late is rebuilt.
    """
    width, block = Axis(held.inner).largest, (BLOCK,) * (held.blocks > 1)
    bundles = held.bundles(_rebuilt_together(held) if is_persisted else 1)
    nbytes, own = width**2 * dtype.itemsize, partial(stored.apply, function)
    product = Stage("multiply", ("bundle", "inner", *block, SLOT), (_shards(held),), own, nbytes)
    finish = partial(restore.applied, function, own=held.dtype)
    reads = (replace(product, given=block),)
    last = Stage("decode", ("bundle", "inner", *block), reads, finish, nbytes, is_view=True)
    rows = math.ceil(Axis(held.outer).length / len(bundles) / held.blocks)
    arithmetic = Arithmetic(width, rows, math.ceil(width / 2), _weight(dtype, dtype.itemsize))
    return _recipe(held, last, held.quorum, (("inner",), ("free",)), arithmetic, bundles)


def _rebuilt_together(held: Encoding) -> float:
    return held.cluster.chunk_room // max(1, held.shard_bytes * held.blocks)


def block_lengths(held: Encoding) -> Chunks:
    parts = (part for rows in held.outer for part in spans(rows, (held.blocks,))[1])
    return tuple(part.stop - part.start for part in parts)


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
    counts |= {"free": free, BLOCK: held.blocks, SLOT: held.code.shards}
    return Recipe(last, quorum, tile, counts, arithmetic, {"outer": "bundle"}, bundles)
