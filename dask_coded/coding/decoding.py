"""Solve for the weights that turn the shards or products at hand into the wanted blocks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dask_coded.coding.circle import Circle
from dask_coded.coding.code import Code, Side, circle, steps, table


@dataclass(frozen=True)
class Goal:
    """A description of what a decode computes.

    With no ``side``, the blocks of a product, from products of shards. With one, the blocks of
    that operand from its shards, or, given a ``slot``, that one shard from the others.
    """

    code: Code
    side: Side | None = None
    slot: int | None = None

    @property
    def fewest(self) -> int:
        """The least number of arrivals from which a decode is tried."""
        if self.side:
            return _rank(self.code, self.side)
        return _fewest_products(self.code)

    def weights(self, slots: tuple[int, ...]) -> np.ndarray:
        """Return a matrix with a row for each wanted block, and a column for each of ``slots``."""
        return _solve(self, slots)[0]

    def amplification(self, slots: tuple[int, ...]) -> float:
        """Return by how much these slots magnify rounding, or infinity if they do not decode."""
        return _amplification(self, slots) if len(slots) >= self.fewest else np.inf


def _rank(code: Code, side: Side) -> int:
    return code.p * (code.m if side == "left" else code.n)


def _fewest_products(code: Code) -> int:
    if code._parent is None or steps(code)[-1].kind == "refine":
        return code.threshold
    # All children of a shard hold what it held, even where that is less than the new threshold.
    kind, _, by = steps(code)[-1]
    return _fewest_products(code._parent) * (by if kind == "split" else 1)


@lru_cache(maxsize=32)
def _system(goal: Goal) -> tuple[np.ndarray, np.ndarray]:
    """Return what each shard holds and what is wanted, as rows in one basis."""
    if goal.side:
        held = table(goal.code, goal.side).reshape(goal.code.shards, -1)
        return held, np.eye(held.shape[1]) if goal.slot is None else held[[goal.slot]]
    # A block of the result is the mean, round the circle, of the products times that block's
    # own wave. As many even angles as there are frequencies give this mean exactly.
    points = circle(goal.code)
    count = points.frequencies
    grid = Circle.even(count, points.factors)
    wanted = grid.table("m", "n").reshape(count, -1).T @ grid.wave(count)
    return points.wave(count), wanted * (points.blocks / count)


@lru_cache(maxsize=64)
def _solve(goal: Goal, slots: tuple[int, ...]) -> tuple[np.ndarray, float]:
    held, wanted = _system(goal)
    held = held[list(slots)]
    inverse, weights = np.linalg.pinv(held, rcond=1e-13), np.zeros((len(wanted), len(held)))
    for _ in range(3):  # each round mends the rounding of the one before
        weights += (wanted - weights @ held) @ inverse
    size = float(np.linalg.norm(weights, axis=1).max())
    missed = np.abs(weights @ held - wanted).max()
    return weights, size if missed < 1e-13 * max(size, 1) else np.inf


@lru_cache(maxsize=8192)
def _amplification(goal: Goal, slots: tuple[int, ...]) -> float:
    return _solve(goal, slots)[1]
