"""Weigh codes and tile shapes against each other, and pick the fastest that fits in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dask_coded.codes.code import Code
from dask_coded.cost.model import COLUMNS, LatencyModel
from dask_coded.errors import CodedValueError
from dask_coded.planning.plan import Plan, megabytes
from dask_coded.planning.sizes import Axis, Cluster, Problem, runs
from dask_coded.planning.work import Method, count_work, piece_size

# Dask starts to spill at 60% of a worker's memory. Running tasks get half of that.
_WORKING_SHARE = 0.3
# Larger tiles gain no speed, and are awkward for whatever consumes the result.
_LARGEST_TILE = 2**25
# Dask's own choice, 128 MiB, for an operand that has no chunks.
_AUTO_CHUNK = 4096, 4096


@dataclass(frozen=True)
class Planner:
    problem: Problem
    cluster: Cluster
    model: LatencyModel
    stragglers: int
    method: Method = "coded"

    def best(self, codes: Sequence[Code], runners_up: int = 3) -> Plan:
        """The fastest plan, with the next best tilings and codes as its alternatives."""
        sizes = self._tilings()
        ranked = [self._ranked(code, sizes) for code in codes]
        if not any(ranked):
            raise self._no_room(codes, sizes)
        # Each code's best comes before any code's second best: that tells the reader more.
        ways = [(rank > 0, *way) for ways in ranked for rank, way in enumerate(ways[:2])]
        ways.sort(key=lambda way: way[1])
        shown = [ways[0], *sorted(ways[1:], key=lambda way: way[:2])[:runners_up]]
        best, *others = (self.plan(code, size) for _, _, code, size in shown)
        others.sort(key=lambda plan: plan.seconds)
        return replace(best, alternatives=tuple(others))

    def sweep(self, code: Code) -> list[Plan]:
        """A plan for every sensible tiling, fastest first."""
        return [self.plan(code, size) for _, _, size in self._ranked(code, self._tilings())]

    def plan(self, code: Code, size: Sequence[int]) -> Plan:
        """The plan with tiles of this height, inner length and width."""
        problem = self.problem
        work = count_work(problem, self.cluster, code, np.array([size]), self.method)
        height, length, width = map(int, size)
        pieces = problem.inner.regrouped(int(piece_size(problem.inner, np.array(length), code)))
        inner = runs(pieces, 0 if problem.inner.fixed else length)
        peak = work.working_bytes[0] + work.resident_bytes[0]
        return Plan(
            code=code,
            chunks=(
                *problem.batch,
                problem.rows.regrouped(height),
                problem.columns.regrouped(width),
            ),
            seconds=float(self.model.predict(work.features, trees=True)[0]),
            worker_bytes=int(min(peak, self.cluster.memory or peak)),
            workers=self.cluster.workers,
            stragglers=self.stragglers,
            extrapolates=bool(self.model.extrapolates(work.features)[0]),
            _inner=tuple(map(tuple, inner)),
            _tasks=int(work.tasks[0]),
            _work={"flops": work.flops[0], **dict(zip(COLUMNS, work.features[0].tolist()))},
        )

    def plain_dask(self) -> Plan:
        """What ``a @ b`` does, with the chunks that the operands have."""
        problem = self.problem
        axes = problem.rows, problem.inner, problem.columns
        left, right = problem.left or _AUTO_CHUNK, problem.right or _AUTO_CHUNK
        wanted = left[0], min(left[1], right[1]), right[0]
        size = [min(length, axis.length) for length, axis in zip(wanted, axes)]
        rows, inner, columns = (
            Axis(Axis((axis.length,)).regrouped(length), fixed=True)
            for axis, length in zip(axes, size)
        )
        as_given = replace(problem, rows=rows, inner=inner, columns=columns, left=None, right=None)
        return replace(self, problem=as_given, method="dask").plan(Code(1, 1, 1, 1), size)

    def _tilings(self) -> np.ndarray:
        axes = self.problem.rows, self.problem.inner, self.problem.columns
        grid = np.meshgrid(*(axis.options() for axis in axes), indexing="ij")
        sizes = np.stack(grid, axis=-1).reshape(-1, 3)
        area = sizes[:, 0] * sizes[:, 2].astype(float)
        sizes = sizes[area <= max(_LARGEST_TILE, area.min())]
        # Cutting far finer than memory and the cluster's threads demand only adds tasks.
        units = np.prod([axis.count(size) for axis, size in zip(axes, sizes.T)], axis=0)
        height, length, width = sizes.T.astype(float)
        roomy = 256 * (length * (height + width) + height * width) <= self._budget
        enough = max(8 * self.cluster.lanes, 2 * units[roomy].min() if roomy.any() else np.inf)
        return sizes[units <= enough]

    @property
    def _budget(self) -> float:
        return _WORKING_SHARE * (self.cluster.memory or np.inf)

    def _ranked(self, code: Code, sizes: np.ndarray) -> list[tuple[float, Code, np.ndarray]]:
        work = count_work(self.problem, self.cluster, code, sizes, self.method)
        fitting = np.flatnonzero(work.working_bytes <= self._budget)
        if not fitting.size and self._is_forced():  # no choice is left, so let it try
            fitting = np.flatnonzero(work.working_bytes <= 2 * (self.cluster.memory or np.inf))
            fitting = fitting[np.argsort(work.working_bytes[fitting])[:1]]
        # The prior alone is quick, and good enough to make a shortlist.
        rough = self.model.predict(work.features[fitting], trees=False)
        shortlist = fitting[np.argsort(rough, kind="stable")[:32]]
        seconds = self.model.predict(work.features[shortlist], trees=True)
        order = np.argsort(seconds, kind="stable")
        return [(seconds[way], code, sizes[shortlist[way]]) for way in order]

    def _is_forced(self) -> bool:
        return self.problem.rows.fixed or self.problem.inner.fixed or self.problem.columns.fixed

    def _no_room(self, codes: Sequence[Code], sizes: np.ndarray) -> CodedValueError:
        works = (count_work(self.problem, self.cluster, code, sizes, self.method) for code in codes)
        least = min(work.working_bytes.min() for work in works)
        needed = least / 2 if self._is_forced() else least / _WORKING_SHARE
        return CodedValueError(
            f"No plan fits in memory: a worker needs {megabytes(needed)}, and has "
            f"{megabytes(self.cluster.memory or 0)}. Use smaller `chunks`, or larger workers."
        )
