"""Settle the code and the tolerance of a single product, and warn if they are less than asked."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dask_coded.coding import precision
from dask_coded.coding.chunks import is_on_device, is_wrapper
from dask_coded.coding.code import Code, is_plain
from dask_coded.coding.decoding import Goal
from dask_coded.coding.quorum import Quorum
from dask_coded.errors import warn
from dask_coded.matmul.pairing import Pairing
from dask_coded.operands import validation
from dask_coded.operands.lazy import Pinned
from dask_coded.planning import tolerance
from dask_coded.planning.environment import Environment, cost_model
from dask_coded.planning.planner import Planner


def planner_for(
    pairing: Pairing,
    workers: int | None = None,
    stragglers: int | None = None,
    code: Code | None = None,
    chunks: Any = "auto",
    tol: float | None = None,
) -> Planner:
    """Return the planner that chooses this product's tiles. Arguments are as in `plan`."""
    on_device = any(is_on_device(validation.sample_of(x)) for x in (pairing.a, pairing.b))
    if isinstance(pairing.a, Pinned) or isinstance(pairing.b, Pinned):
        # A stored operand has settled the tolerance, and its chunks can be rebuilt.
        cluster = Environment.find(workers=workers, on_device=on_device).cluster
        if any(pairing.sparse):  # their sizes are unknown here, and they do fit where they lie
            cluster = replace(cluster, memory=None)
        problem = pairing.problem(chunks, tol, unstacked=False)
        return Planner(problem, cluster, cost_model(), stragglers or 0, Code(1, 1, 1, 1))
    environment = Environment.find(stragglers, code, workers, on_device=on_device)
    cluster, spared = environment.cluster, environment.stragglers
    if code and not is_plain(code) and (obstacle := _obstacle(pairing)):
        warn(f"{obstacle}, so this product runs uncoded: plain tiles with backups.")
        code, stragglers = Code(1, 1, 1, 1 + code.shards - code.threshold), None
    is_coded = code is not None and not is_plain(code)
    problem = pairing.problem(chunks, tol, unstacked=is_coded)
    if code is None:
        return Planner(problem, cluster, cost_model(), spared, Code(1, 1, 1, 1 + spared))
    quorum = Quorum(Goal(code))
    if is_coded:
        headroom = precision.headroom(pairing.dtype, problem.inner.length, tol)
        quorum = replace(quorum, headroom=headroom)
    if shortfall := tolerance.shortfall(quorum, cluster.workers, stragglers):
        warn(shortfall)
    spared = max(0, tolerance.can_lose(quorum, cluster.workers))
    return Planner(problem, cluster, cost_model(), spared, code)


def _obstacle(pairing: Pairing) -> str | None:
    """Return why these operands cannot be coded, if they cannot."""
    if not precision.is_codable(pairing.dtype):
        return f"BLAS cannot code {pairing.dtype}"
    if wrappers := [x for x in map(validation.sample_of, (pairing.a, pairing.b)) if is_wrapper(x)]:
        return f"Coding would drop what a {type(wrappers[0]).__name__} carries"
    if any(pairing.sparse):
        return "Coding would make a sparse operand dense"
    return None
