"""All that is known of a stored matrix without its shards."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.code import Code, Side, cuts, outer_axis
from dask_coded.coding.decoding import Goal
from dask_coded.coding.kernels import integers
from dask_coded.coding.padding import spans
from dask_coded.coding.quorum import Quorum
from dask_coded.planning.sizes import Axis, Chunks, Cluster

Position = tuple[int, int]  # of a chunk, along the outer and the inner axis


@dataclass(frozen=True)
class Encoding:
    """The sizes and code of stored shards. The outer axis is the one that is not summed.

    On a large cluster, runs of chunks go to ``bands`` different groups of workers.
    """

    code: Code
    side: Side
    outer: Chunks
    inner: Chunks
    dtype: np.dtype
    coded_as: np.dtype  # the type that entries are given before they are mixed
    stragglers: int
    hosts: int  # how many whole machines may go
    bands: int
    cluster: Cluster  # that it was made for
    banded: tuple[tuple[int, ...], ...] = field(default=(), kw_only=True)  # once it has grown

    @property
    def positions(self) -> Iterator[Position]:
        return itertools.product(range(len(self.outer)), range(len(self.inner)))

    @property
    def count(self) -> int:
        return len(self.outer) * len(self.inner) * self.code.shards

    @property
    def blocks(self) -> int:
        """The number of blocks along a chunk's outer axis."""
        return getattr(self.code, outer_axis(self.side))

    @property
    def headroom(self) -> float:
        return precision.headroom(self.coded_as, Axis(self.inner).largest)

    @property
    def quorum(self) -> Quorum:
        """The quorum for decoding the matrix itself."""
        return Quorum(Goal(self.code, self.side), self.headroom)

    @property
    def product_quorum(self) -> Quorum:
        return Quorum(Goal(self.code), self.headroom)

    def headroom_for(self, dtype: np.dtype, tol: float | None) -> float:
        """Return how far a decode may magnify rounding, which the shards' own type sets."""
        inner = Axis(self.inner).largest
        if precision.is_exact(dtype):
            return precision.headroom(dtype, inner)
        tol = tol or max(map(precision.default_tol, (self.coded_as, dtype)))
        return precision.headroom(precision.working(self.coded_as), inner, tol)

    def band(self, position: Position) -> int:
        if self.banded:
            return self.banded[position[0]][position[1]]
        number = position[0] * len(self.inner) + position[1]
        return number * self.bands // max(self.bands, len(self.outer) * len(self.inner))

    @property
    def shard_bytes(self) -> int:
        """The bytes of one shard of the largest chunk."""
        return self._mixture_bytes(Axis(self.outer).largest, Axis(self.inner).largest)

    def chunk_bytes(self, rows: int, columns: int) -> int:
        """Return the bytes of a chunk's shards. For integers, that is an upper bound."""
        scales = 2 * rows * integers.most_planes(self.dtype, columns)
        return self.code.shards * (self._mixture_bytes(rows, columns) + scales)

    def _mixture_bytes(self, rows: int, columns: int) -> int:
        rows *= integers.most_planes(self.dtype, columns)
        item = precision.working(self.coded_as).itemsize
        height, _ = spans(rows, cuts(self.code, outer_axis(self.side)))
        return height * spans(columns, cuts(self.code, "p"))[0] * item
