"""All that the planner knows: the sizes of a product, and of a cluster."""

from __future__ import annotations

import bisect
import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

Chunks = tuple[Any, ...]  # whole numbers, or NaN where a size is unknown

# What a chunk of unknown length is taken for.
UNKNOWN_LENGTH = 10_000
# Bytes a second between processes of one host, which no wire slows.
LOOPBACK = 1e10
# Shorter products waste BLAS, so narrower inner chunks are merged.
THINNEST = 512

_LARGEST_CHUNK, _CHUNK_SHARE = 2**29, 0.1
_LADDER = np.array(sorted({base << power for base in (1, 3) for power in range(40)}))


@dataclass(frozen=True)
class Cluster:
    workers: int
    threads: int  # of each worker
    cores: int  # that all the workers share
    memory: float | None  # of each worker
    bandwidth: float = LOOPBACK
    hosts: int = 1

    @property
    def total_threads(self) -> int:
        return self.workers * self.threads

    @property
    def chunk_room(self) -> float:
        """The bytes that one task may read. Encoding holds a chunk and its shards at once."""
        return min(_LARGEST_CHUNK, _CHUNK_SHARE * (self.memory or math.inf) / self.threads)

    def resized(self, workers: int) -> Cluster:
        """Return a cluster of this many such workers. More of them bring more cores and hosts."""
        ratio = workers / self.workers
        cores, hosts = math.ceil(self.cores * max(1, ratio)), math.ceil(self.hosts * ratio)
        return replace(self, workers=workers, cores=cores, hosts=hosts)


@dataclass(frozen=True)
class Axis:
    """One dimension of a product. A ``fixed`` one must keep its chunks."""

    chunks: Chunks
    fixed: bool = False

    @cached_property
    def _total(self) -> Any:
        return sum(self.chunks)

    @cached_property
    def _known(self) -> Chunks:
        if not math.isnan(self._total):
            return self.chunks
        return tuple(UNKNOWN_LENGTH if math.isnan(size) else size for size in self.chunks)

    @cached_property
    def length(self) -> int:
        return max(1, sum(self._known) if math.isnan(self._total) else self._total)

    @cached_property
    def largest(self) -> int:
        return max(self._known, default=1) or 1

    def options(self) -> np.ndarray:
        """Return the sizes that merging whole chunks, or splitting them evenly, can give."""
        if self.fixed:
            return np.array([self.largest])
        count = -(-self.length // self.largest)
        merged = -(-count // _LADDER[_LADDER <= count]) * self.largest
        split = -(-self.largest // _LADDER[_LADDER <= max(1, self.largest // 16)])
        return np.unique(np.minimum(np.concatenate([merged, split]), self.length))

    def count(self, size: np.ndarray) -> np.ndarray:
        """Return about how many chunks `regrouped` gives."""
        return np.full(size.shape, len(self.chunks)) if self.fixed else np.ceil(self.length / size)

    def regrouped(self, size: int) -> Chunks:
        """Return chunks of at most ``size`` that keep to the present boundaries."""
        if self.fixed:
            return self.chunks
        return _lengths(_thinned(self._edges(size), size)) or (0,)

    def nested(self, size: int, piece: int) -> tuple[Chunks, ...]:
        """Return each chunk that `regrouped` gives, in pieces of at most ``piece``.

        ``piece`` is ``size``, or else no less than the largest of the present chunks.
        """
        if self.fixed:
            return tuple((chunk,) for chunk in self.chunks)
        edges = self._edges(size)
        spans = itertools.pairwise(_thinned(edges, size))
        return tuple(_lengths(_thinned(edges, piece, *span)) for span in spans) or ((0,),)

    def _edges(self, size: int) -> list[int]:
        """Return where chunks begin and end, once those longer than ``size`` are split."""
        if size >= self.largest:
            return self._own_edges
        split = {chunk: even(chunk, size) for chunk in set(self.chunks)}
        parts = itertools.chain.from_iterable(map(split.__getitem__, self.chunks))
        return list(itertools.accumulate(parts, initial=0))

    @cached_property
    def _own_edges(self) -> list[int]:
        return list(itertools.accumulate(self.chunks, initial=0))


def even(length: int, size: int) -> tuple[int, ...]:
    """Return the fewest parts of at most ``size``, as equal as can be."""
    count = -(-length // size)
    short, longer = divmod(length, count or 1)
    return (short + 1,) * longer + (short,) * (count - longer)


def _thinned(edges: list[int], size: int, start: int = 0, stop: int | None = None) -> list[int]:
    """Return the fewest edges that are at most ``size`` apart, out of perhaps a million."""
    kept, stop = [start], edges[-1] if stop is None else stop
    while kept[-1] < stop:
        kept.append(edges[bisect.bisect_right(edges, min(kept[-1] + size, stop)) - 1])
    return kept


def _lengths(edges: list[int]) -> Chunks:
    return tuple(end - start for start, end in itertools.pairwise(edges))


@dataclass(frozen=True)
class MatmulProblem:
    """A stack of ``rows × inner`` by ``inner × columns`` products.

    ``left`` and ``right`` are the shapes of the operands' chunks, as outer by inner; None for an
    operand that can be cut in any way for nothing. ``batch`` has the chunks of the leading axes.
    """

    rows: Axis
    inner: Axis
    columns: Axis
    dtype: np.dtype
    left: tuple[int, int] | None = None
    right: tuple[int, int] | None = None
    batch: tuple[Chunks, ...] = ()
    density: tuple[float, float] = (1.0, 1.0)
    tol: float | None = None
    is_symmetric: bool = False  # one operand is the other's transpose

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.rows, self.inner, self.columns
