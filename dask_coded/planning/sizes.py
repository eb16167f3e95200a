"""All that the planner knows: the sizes of a product, and of a cluster."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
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
    def lanes(self) -> int:
        return self.workers * self.threads


@dataclass(frozen=True)
class Axis:
    """One dimension of a product. A ``fixed`` one must keep its chunks."""

    chunks: Chunks
    fixed: bool = False

    @cached_property
    def _known(self) -> list[int]:
        return [UNKNOWN_LENGTH if math.isnan(size) else size for size in self.chunks]

    @cached_property
    def length(self) -> int:
        return max(1, sum(self._known))

    @cached_property
    def largest(self) -> int:
        return max(1, *self._known)

    def options(self) -> np.ndarray:
        """Sizes that merging whole chunks, or splitting them evenly, can give."""
        if self.fixed:
            return np.array([self.largest])
        count = -(-self.length // self.largest)
        merged = -(-count // _LADDER[_LADDER <= count]) * self.largest
        split = -(-self.largest // _LADDER[_LADDER <= max(1, self.largest // 16)])
        return np.unique(np.minimum(np.concatenate([merged, split]), self.length))

    def count(self, size: np.ndarray) -> np.ndarray:
        """About how many chunks `regrouped` gives."""
        return np.full(size.shape, len(self.chunks)) if self.fixed else np.ceil(self.length / size)

    def regrouped(self, size: int) -> Chunks:
        """Chunks of at most ``size`` that keep to the present boundaries."""
        if self.fixed:
            return self.chunks
        parts = [part for chunk in self.chunks for part in even(chunk, size)]
        return tuple(map(sum, runs(parts, size))) or (0,)


def even(length: int, size: int) -> tuple[int, ...]:
    """The fewest parts of at most ``size``, as equal as can be."""
    count = -(-length // size)
    return tuple((length + count - 1 - part) // count for part in range(count))


def runs(parts: Sequence[int], size: int) -> list[list[int]]:
    """Neighbouring parts, gathered while they add up to at most ``size``."""
    gathered: list[list[int]] = []
    total = math.inf
    for part in parts:
        if not total + part <= size:
            gathered.append([])
            total = 0
        gathered[-1].append(part)
        total += part
    return gathered


@dataclass(frozen=True)
class Problem:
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
