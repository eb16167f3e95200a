"""Weigh the shapes of tiles against each other, and pick the fastest that fits in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dask_coded.coding.code import Code, is_plain
from dask_coded.cost.model import COLUMNS, LatencyModel
from dask_coded.errors import CodedValueError
from dask_coded.planning.plan import Plan
from dask_coded.planning.recipes import single
from dask_coded.planning.recipes.counting import Work, count_work
from dask_coded.planning.recipes.recipe import Recipe
from dask_coded.planning.sizes import Axis, Chunks, Cluster, MatmulProblem, even
from dask_coded.text import amount

# Dask starts to spill at 60% of a worker's memory. Running tasks get half of that.
_SPILLING_SHARE, _WORKING_SHARE = 0.6, 0.3
# The estimate is cautious, so chunks that the user fixed may try this much more than a worker has.
_FORCED_SHARE = 2
# They leave only the inner axis to cut, where the last bytes saved cost hundreds of parts.
_FORCED_SLACK = 1.5
# Larger tiles gain no speed, and are awkward for whatever consumes the result.
_LARGEST_TILE = 2**25
# The prior is quick, and picks this many ways for the trees to look at.
_SHORTLIST = 24
_WASTEFUL = 3
# A worker that dies or runs at half speed costs about the product that it has. So among the plans
# that are about as fast as the best, half of that time counts too, unless it is very short.
_CLOSE, _FLOPS_A_SECOND, _SHORT_SECONDS = 1.05, 4e10, 0.1
_UNCODED = Code(1, 1, 1, 1)


class _TimedTiling(NamedTuple):
    """A tiling, with its work and its predicted time."""

    seconds: float
    size: np.ndarray  # a tile's height, inner length and width
    work: Work


@dataclass(frozen=True)
class Planner:
    """A planner chooses the tiles of one product. ``describe`` gives a tiling's recipe."""

    problem: MatmulProblem
    cluster: Cluster
    model: LatencyModel
    stragglers: int
    code: Code
    describe: Callable[[MatmulProblem, Code, np.ndarray], Recipe] = single.ours

    def best(self, runners_up: int = 2) -> Plan:
        """Return the best plan, with the next best tilings as its alternatives."""
        ranked = self._ranked()
        close = [each for each in ranked if each.seconds <= _CLOSE * ranked[0].seconds]
        fastest = min(close, key=_with_a_fault) if self.stragglers else ranked[0]
        others = [each for each in ranked if each is not fastest][:runners_up]
        return replace(self._plan(fastest), alternatives=tuple(map(self._plan, others)))

    def sweep(self) -> list[Plan]:
        """Return a plan for each of the most promising tilings, fastest first."""
        return [self._plan(each) for each in self._ranked()]

    def plan(self, size: Sequence[int]) -> Plan:
        """Return the plan with tiles of this height, inner length and width."""
        sizes = np.array([size])
        return self._plan(self._predicted(sizes, self._count(sizes), np.array([0]))[0])

    def plain_dask(self) -> Plan:
        """Return what ``a @ b`` does in the operands' chunks, or in its best if they have none."""
        rows, inner, columns = self.problem.axes
        left, right = self.problem.left, self.problem.right
        unchunked = replace(self.problem, left=None, right=None, is_symmetric=False)
        if left or right:  # Dask takes a NumPy operand as one chunk.
            left, right = (
                left or (rows.length, inner.length),
                right or (columns.length, inner.length),
            )
            size = left[0], min(left[1], right[1]), right[0]
            rows, inner, columns = map(_kept, (rows, inner, columns), size)
            given = replace(unchunked, rows=rows, inner=inner, columns=columns)
            return replace(self, problem=given, code=_UNCODED, describe=single.dasks).plan(size)
        rows, inner, columns = (Axis((axis.length,)) for axis in (rows, inner, columns))
        free = replace(unchunked, rows=rows, inner=inner, columns=columns)
        return replace(self, problem=free, code=_UNCODED, describe=single.dasks).best(runners_up=0)

    def _count(self, sizes: np.ndarray) -> Work:
        return count_work(self.describe(self.problem, self.code, sizes), self.cluster)

    def _plan(self, candidate: _TimedTiling) -> Plan:
        problem, (seconds, size, work) = self.problem, candidate
        height, length, width = size.tolist()
        piece = int(single.piece_size(problem.inner, length)) if is_plain(self.code) else length
        rows, columns = problem.rows.regrouped(height), problem.columns.regrouped(width)
        parts = problem.inner.nested(length, piece)
        recipe = single.settled(self.describe(problem, self.code, size), rows, parts, columns)
        chunks = *problem.batch, rows, columns
        plan = plan_of(recipe, work, seconds, chunks, self.cluster, self.model, self.stragglers)
        return replace(plan, _inner=parts, _chunked=bool(problem.left or problem.right))

    def _tilings(self) -> np.ndarray:
        """Return a row for each sensible tiling: its height, inner length and width."""
        problem, room = self.problem, self._room(_WORKING_SHARE)
        grid = np.ix_(*(axis.options() for axis in problem.axes))
        height, length, width = (options.astype(float) for options in grid)
        down, deep, across = map(Axis.count, problem.axes, grid)
        area, units = height * width, down * deep * across * 1.0
        operands = length * (height * problem.density[0] + width * problem.density[1])
        held = problem.dtype.itemsize * (operands + area)  # no way to multiply them needs less
        possible = area <= max(_LARGEST_TILE, area.min())
        possible = possible & ((height == width) | (not problem.is_symmetric))
        possible = possible & (held <= max(room, held.min()))
        # Cutting far finer than memory and the cluster's threads demand only adds tasks.
        roomy = possible & (256 * self.cluster.threads * (operands + area) <= room)
        enough = max(8 * self.cluster.total_threads, 2 * units[roomy].min(initial=np.inf))
        kept = np.nonzero(possible & (units <= enough))
        # Nor is a tiling of any use if a finer one would move far less.
        moved = (units * operands + (units - down * across) * area)[kept]
        order = np.lexsort((moved, -units[kept]))
        order = order[moved[order] <= _WASTEFUL * np.minimum.accumulate(moved[order])][::-1]
        return np.column_stack([options.flat[index[order]] for options, index in zip(grid, kept)])

    @property
    def _is_forced(self) -> bool:
        return any(axis.fixed for axis in self.problem.axes)

    def _room(self, share: float) -> float:
        return share * (self.cluster.memory or math.inf)

    def _ranked(self) -> list[_TimedTiling]:
        """Return the most promising tilings that fit in memory, fastest first."""
        sizes = self._tilings()
        work = self._count(sizes)
        least = work.working_bytes.min()
        self._check_room(least)
        slack = _FORCED_SLACK if self._is_forced else 1
        limit = max(slack * least, self._room(_WORKING_SHARE))
        (fitting,) = np.nonzero(work.working_bytes <= limit)
        rough = self.model.predict(work.features[fitting], trees=False)
        shortlist = fitting[np.argsort(rough, kind="stable")[:_SHORTLIST]]
        return sorted(self._predicted(sizes, work, shortlist), key=lambda each: each.seconds)

    def _predicted(self, sizes: np.ndarray, work: Work, rows: np.ndarray) -> list[_TimedTiling]:
        times = self.model.predict(work.features[rows], trees=True).tolist()
        return [
            _TimedTiling(seconds, sizes[row], Work(*(column[row] for column in work)))
            for seconds, row in zip(times, rows)
        ]

    def _check_room(self, least: float) -> None:
        if self.describe is single.dasks:  # which tries whatever it is given
            return
        share = _FORCED_SHARE if self._is_forced else _WORKING_SHARE
        if least > self._room(share):
            remedy = "smaller `chunks`" if self._is_forced else "fewer threads a worker"
            raise CodedValueError(
                f"No plan fits in memory: a worker needs {amount(least / share)}, and has "
                f"{amount(self._room(1))}. Use {remedy}, or workers with more memory."
            )


def plan_of(
    recipe: Recipe,
    work: Work,
    seconds: float,
    chunks: tuple[Chunks, ...],
    cluster: Cluster,
    model: LatencyModel,
    stragglers: int,
) -> Plan:
    memory = cluster.memory or math.inf
    extrapolates = bool(model.extrapolates(work.features[None])[0])
    return Plan(
        code=recipe.quorum.goal.code,
        chunks=chunks,
        seconds=float(seconds),
        worker_bytes=math.ceil(min(float(work.working_bytes + work.resident_bytes), memory)),
        workers=cluster.workers,
        stragglers=stragglers,
        extrapolates=extrapolates,
        _doubt=model.doubt(extrapolates),
        _recipe=recipe,
        _tasks=int(work.tasks),
        _work={"flops": float(work.flops), **dict(zip(COLUMNS, work.features.tolist()))},
        _overflows=bool(work.resident_bytes > _SPILLING_SHARE * memory),
    )


def _with_a_fault(candidate: _TimedTiling) -> float:
    product = 2 * candidate.work.features[:3].prod() / _FLOPS_A_SECOND
    return candidate.seconds + max(_SHORT_SECONDS, product) / 2


def _kept(axis: Axis, size: int) -> Axis:
    """Return the axis in chunks of this size: its own, unless `chunks=` asked for others."""
    return Axis(axis.chunks if axis.largest == size else even(axis.length, size), fixed=True)
