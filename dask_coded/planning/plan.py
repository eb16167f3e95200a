"""`Plan`: a way to multiply, and what it is expected to cost."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from dask_coded.coding.code import Code
from dask_coded.planning.recipes.recipe import Recipe
from dask_coded.planning.sizes import Chunks
from dask_coded.text import amount, counted, duration, table


@dataclass(frozen=True, repr=False)
class Plan:
    """How a product will be computed. Print it to see the reasons.

    Attributes
    ----------
    code : Code
        The (1, 1, 1) code means plain tiles, which get backups when they are late.
    chunks : tuple of tuple of int
        Those of the result.
    seconds : float
        The predicted time on a healthy cluster, once the operands are in memory.
    seconds_range : (float, float)
        Where about four in five such times fall. It is wide until the cluster has a profile.
    worker_bytes : int
        The predicted peak of the data in one worker's memory, the operands' share included.
    alternatives : tuple of Plan
        The next best tilings, fastest first.
    dask_seconds : float or None
        The predicted time of plain ``a @ b``: in the chunks that the operands have, or in its
        best chunks if neither is a dask array.
    extrapolates : bool
        Whether the product is unlike any that the cost model was trained on.
    workers, stragglers : int
        How many workers it is planned for, and how many of them may fail.

    Examples
    --------
    >>> import dask_coded as dc
    >>> plan = dc.plan((4000, 4000), (4000, 4000), workers=8, chunks=(2000, 1000))
    >>> plan.chunks
    ((2000, 2000), (1000, 1000, 1000, 1000))
    """

    code: Code
    chunks: tuple[Chunks, ...]
    seconds: float
    worker_bytes: int
    workers: int
    stragglers: int
    extrapolates: bool
    _recipe: Recipe = field(compare=False)
    _tasks: int
    _work: Mapping[str, float] = field(compare=False)
    _inner: tuple[Chunks, ...] = ()  # the inner chunks that each product runs over
    _chunked: bool = False  # whether an operand came in chunks
    _overflows: bool = False  # whether the operands and the result exceed the workers' memory
    alternatives: tuple[Plan, ...] = ()
    dask_seconds: float | None = None
    _doubt: float = field(default=1.0, compare=False)  # a factor

    @property
    def seconds_range(self) -> tuple[float, float]:
        return self.seconds / self._doubt, self.seconds * self._doubt

    def __repr__(self) -> str:
        rows = [
            ("", "code (m, n, p)", "tile", "inner parts", "Gflop", "time", "per worker"),
            self._row("chosen"),
            *(plan._row("runner-up") for plan in self.alternatives),
        ]
        if self.dask_seconds is not None:
            chunks = "chunks as given" if self._chunked else "its best chunks"
            rows.append(("plain Dask", "", chunks, "", "", duration(self.dask_seconds), ""))
        title = f"Plan for {counted(self.workers, 'worker')}, of which {self.stragglers} may fail"
        return "\n".join([title, table(rows, left=3), *self._notes()])

    def _row(self, label: str) -> tuple[str, ...]:
        code, gigaflops = self.code, self._work["flops"] / 1e9
        return (
            label,
            f"({code.m}, {code.n}, {code.p}) on {code.shards}",
            " × ".join(map(_longest, self.chunks)) or "1",
            str(self._recipe.count(self._recipe.summed_axes)),
            f"{gigaflops:,.0f}" if gigaflops >= 100 else f"{gigaflops:.3g}",
            duration(self.seconds),
            amount(self.worker_bytes),
        )

    def _notes(self) -> Iterator[str]:
        yield f"Expect {' to '.join(map(duration, self.seconds_range))}."
        yield f"Tasks: {self._recipe.outline()}."
        if not self._recipe.decodes:
            yield "Tiles are not coded: each is a plain product, with a backup once it is late."
        if self._overflows:
            yield "The data may not all fit in memory. If Dask spills it to disk, expect more time."
        if self.extrapolates:
            yield "Times are extrapolated: nothing like this was timed. See `dask coded calibrate`."


def _longest(chunks: Chunks) -> str:
    return "?" if math.isnan(sum(chunks)) else str(max(chunks))
