"""Entangled polynomial codes on the unit circle, in a real basis.

Shard ``i`` sits at an angle θ. Every cut of an axis into ``size`` parts is a `Factor`, which weighs
the parts by ``wave(size, speed * θ)``. The speeds form a mixed radix, so a product of two shards is
a trigonometric polynomial in θ in which each block of the result has frequencies of its own.

Angles are kept as exact fractions of π. Rounding them first would put an error of the highest
frequency times the rounding into every table.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

CodeAxis = Literal["m", "n", "p"]


class Factor(NamedTuple):
    axis: CodeAxis
    size: int
    speed: int


@dataclass(frozen=True, eq=False)
class Circle:
    """A code's shards, at the angles ``π * ticks / resolution``, and the cuts that they mix."""

    ticks: np.ndarray
    resolution: int
    factors: tuple[Factor, ...] = ()

    @classmethod
    def even(cls, shards: int, factors: tuple[Factor, ...] = ()) -> Circle:
        return cls(np.arange(shards), shards, factors)

    @property
    def blocks(self) -> int:
        return math.prod(factor.size for factor in self.factors)

    @property
    def frequencies(self) -> int:
        """The number of frequencies in a product. Both operands carry the factors along p."""
        return 1 + sum((f.size - 1) * f.speed * (2 if f.axis == "p" else 1) for f in self.factors)

    def wave(self, size: int, speed: int = 1) -> np.ndarray:
        """Return a row of unit norm for each shard, over ``size`` evenly spaced frequencies."""
        turn = 2 * self.resolution
        frequencies = np.arange(1 - size, size, 2) * speed
        phase = np.outer(self.ticks, frequencies) % turn * (np.pi / self.resolution)
        return (np.cos(phase) + np.sin(phase)) / np.sqrt(size)

    def table(self, first: CodeAxis, second: CodeAxis) -> np.ndarray:
        """Return each shard's weight for each block of a matrix that is cut along two axes."""
        return self._weights(first)[:, :, None] * self._weights(second)[:, None, :]

    def _weights(self, axis: CodeAxis) -> np.ndarray:
        waves = [self.wave(each.size, each.speed) for each in self.factors if each.axis == axis]
        weights = np.ones((len(self.ticks), 1))
        for wave in waves:
            weights = (weights[:, :, None] * wave[:, None, :]).reshape(len(wave), -1)
        return weights

    def refined(self, axis: CodeAxis, by: int) -> Circle:
        """Return the circle of the same shards, each cut ``by`` times finer."""
        if axis != "p":
            return replace(self, factors=(*self.factors, Factor(axis, by, self.blocks)))
        # Neighbours take turns among the preimages, which leaves the new angles evenly spread.
        branch = np.argsort(np.argsort(self.ticks)) % by
        return self._unwound(self.ticks + branch * self.resolution, axis, by)

    def split(self, axis: CodeAxis, by: int) -> Circle:
        """Return the circle with ``by`` children per shard, at all preimages of its angle."""
        ticks = self.ticks[:, None] + np.arange(by) * self.resolution
        return self._unwound(ticks.ravel(), axis, by)

    def extended(self, count: int) -> Circle:
        """Return the circle with ``count`` more shards, each in the middle of the widest gap."""
        ticks, resolution = self.ticks, self.resolution
        for _ in range(count):
            ordered = np.sort(ticks)
            gaps = np.diff(ordered, append=ordered[0] + resolution)
            middle = (2 * ordered + gaps)[gaps.argmax()]
            if middle % 2:
                ticks, resolution, middle = 2 * ticks, 2 * resolution, 2 * middle
            ticks = np.append(ticks, middle // 2 % resolution)
        return Circle(ticks, resolution, self.factors)

    def _unwound(self, ticks: np.ndarray, axis: CodeAxis, by: int) -> Circle:
        faster = (factor._replace(speed=factor.speed * by) for factor in self.factors)
        return Circle(ticks, self.resolution * by, (*faster, Factor(axis, by, 1)))
