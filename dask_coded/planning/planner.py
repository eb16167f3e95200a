"""Weigh codes and tile shapes against each other, and pick the fastest that fits in memory."""

from __future__ import annotations

import itertools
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
from dask_coded.planning.sizes import Axis, Chunks, Cluster, Problem, even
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
_CLOSE, _FLOPS_A_SECOND, _SHORT_SECONDS = 1.1, 4e10, 0.1
_UNCODED = Code(1, 1, 1, 1)


class _Way(NamedTuple):
    """A code and a tiling, with their place in the arrays of ``work``."""

    seconds: float
    code: Code
    size: np.ndarray
    work: Work
    place: tuple[int, int]


@dataclass(frozen=True)
class Planner:
    problem: Problem
    cluster: Cluster
    model: LatencyModel
    stragglers: int
    describe: Callable[[Problem, Code, np.ndarray], Recipe] = single.ours

    def best(self, codes: Sequence[Code], runners_up: int = 3) -> Plan:
        """The best plan, with the next best tilings and codes as its alternatives."""
        ways = self._ranked(codes)
        close = [way for way in ways if way.seconds <= _CLOSE * ways[0].seconds]
        fastest = min(close, key=_with_a_fault) if self.stragglers else ways[0]
        others = [way for way in ways if way is not fastest]
        # Its second best tiling and the best of each other code tell the reader the most.
        distinct: dict[Code, _Way] = {}
        for way in others if runners_up else ():
            distinct.setdefault(way.code, way)
        shown = list(distinct.values())[:runners_up]
        return replace(self._plan(fastest), alternatives=tuple(map(self._plan, shown)))

    def sweep(self, code: Code) -> list[Plan]:
        """A plan for each of the most promising tilings, fastest first."""
        return [self._plan(way) for way in self._ranked([code])]

    def plan(self, code: Code, size: Sequence[int]) -> Plan:
        """The plan with tiles of this height, inner length and width."""
        sizes = np.array([size])
        work = self._count([code], sizes)
        seconds = self.model.predict(work.features[0], trees=True)[0]
        return self._plan(_Way(seconds, code, sizes[0], work, (0, 0)))

    def plain_dask(self) -> Plan:
        """What ``a @ b`` does: in the operands' chunks, or in its best if they have none."""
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
            return replace(self, problem=given, describe=single.dasks).plan(_UNCODED, size)
        rows, inner, columns = (Axis((axis.length,)) for axis in (rows, inner, columns))
        free = replace(unchunked, rows=rows, inner=inner, columns=columns)
        return replace(self, problem=free, describe=single.dasks).best([_UNCODED], runners_up=0)

    def _count(self, codes: Sequence[Code], sizes: np.ndarray) -> Work:
        """With a row for each code, and a column for each tiling."""
        recipes = (self.describe(self.problem, code, sizes) for code in codes)
        return Work(*map(np.stack, zip(*(count_work(each, self.cluster) for each in recipes))))

    def _plan(self, way: _Way) -> Plan:
        problem, (height, length, width) = self.problem, way.size.tolist()
        piece = int(single.piece_size(problem.inner, length)) if is_plain(way.code) else length
        rows, columns = problem.rows.regrouped(height), problem.columns.regrouped(width)
        parts = problem.inner.nested(length, piece)
        recipe = single.settled(self.describe(problem, way.code, way.size), rows, parts, columns)
        work, chunks = (
            Work(*(each[way.place] for each in way.work)),
            (*problem.batch, rows, columns),
        )
        plan = plan_of(recipe, work, way.seconds, chunks, self.cluster, self.model, self.stragglers)
        return replace(plan, _inner=parts, _chunked=bool(problem.left or problem.right))

    def _tilings(self) -> np.ndarray:
        """A row for each sensible tiling: height, inner length and width."""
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
        enough = max(8 * self.cluster.lanes, 2 * units[roomy].min(initial=np.inf))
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

    def _ranked(self, codes: Sequence[Code]) -> list[_Way]:
        sizes = self._tilings()
        kinds = [list(alike) for _, alike in itertools.groupby(codes, is_plain)]
        works = [self._count(kind, sizes) for kind in kinds]
        least = min(work.working_bytes.min() for work in works)
        self._check_room(least)
        slack = _FORCED_SLACK if self._is_forced else 1
        limit = max(slack * least, self._room(_WORKING_SHARE))
        ways = (way for pair in zip(kinds, works) for way in self._shortlist(*pair, sizes, limit))
        return sorted(ways, key=lambda way: way.seconds)

    def _shortlist(
        self, codes: Sequence[Code], work: Work, sizes: np.ndarray, limit: float
    ) -> list[_Way]:
        code, size = np.nonzero(work.working_bytes <= limit)
        rough = self.model.predict(work.features[code, size], trees=False)
        chosen = np.argsort(rough, kind="stable")[:_SHORTLIST]
        code, size = code[chosen], size[chosen]
        seconds = self.model.predict(work.features[code, size], trees=True)
        places = zip(seconds.tolist(), code.tolist(), size.tolist())
        return [_Way(time, codes[i], sizes[j], work, (i, j)) for time, i, j in places]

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


def _with_a_fault(way: _Way) -> float:
    product = 2 * way.work.features[way.place][:3].prod() / _FLOPS_A_SECOND
    return way.seconds + max(_SHORT_SECONDS, product) / 2


def _kept(axis: Axis, size: int) -> Axis:
    """The axis in chunks of this size, which are its own unless `chunks=` asked for others."""
    return Axis(axis.chunks if axis.largest == size else even(axis.length, size), fixed=True)
