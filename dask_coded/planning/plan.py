"""`Plan`: a way to multiply, and what it is expected to cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dask_coded.codes.code import Code, is_plain
from dask_coded.planning.sizes import Chunks


@dataclass(frozen=True, repr=False)
class Plan:
    """How a product will be computed. Print it to see the reasons.

    Attributes
    ----------
    code : Code
        The (1, 1, 1) code means plain tiles, each with backups that are parked.
    chunks : tuple of tuple of int
        Those of the result.
    seconds : float
        The predicted time on a healthy cluster, once the operands are in memory.
    worker_bytes : int
        The predicted peak of the data on one worker.
    alternatives : tuple of Plan
        The runners-up, fastest first.
    dask_seconds : float or None
        The predicted time of ``a @ b`` with the chunks that the operands have.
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
    _inner: tuple[Chunks, ...]  # the inner chunks that each product runs over
    _tasks: int
    _work: Mapping[str, float] = field(compare=False)
    alternatives: tuple[Plan, ...] = ()
    dask_seconds: float | None = None

    def __repr__(self) -> str:
        lines = [
            f"Plan for {_count(self.workers, 'worker')}, of which {self.stragglers} may fail",
            f"{'':11}{'code':19}{'tile':16}{'inner parts':>11}{'Gflop':>10}"
            f"{'time':>11}{'per worker':>12}",
            self._row("chosen"),
            *(plan._row("runner-up") for plan in self.alternatives),
        ]
        if self.dask_seconds is not None:
            lines.append(f"{'plain Dask, in the chunks given':67}{self.dask_seconds:>9.3g} s")
        if is_plain(self.code):
            backups = _count(self.code.shards - 1, "parked backup")
            lines.append(f"Tiles are not coded: each is a plain product with {backups}.")
        if self.extrapolates:
            lines.append("Times are extrapolated: `dask coded calibrate` measures your cluster.")
        return "\n".join(lines)

    def _row(self, label: str) -> str:
        code = self.code
        tile = " × ".join(str(max(chunks)) for chunks in self.chunks) or "1"
        return (
            f"{label:11}{f'({code.m}, {code.n}, {code.p}) on {code.shards}':19}{tile:16}"
            f"{len(self._inner):>11}{self._work['flops'] / 1e9:>10.3g}"
            f"{self.seconds:>9.3g} s{megabytes(self.worker_bytes):>12}"
        )


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 1e7 else f"{count / 1e6:.2g} MB"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
