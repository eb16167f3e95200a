"""How many workers may fail, which codes allow that, and whether a given one does."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from dask_coded.coding.code import MAX_SHARDS, whole_number
from dask_coded.coding.quorum import Quorum
from dask_coded.coding.refinement import usual_homes
from dask_coded.errors import CodedValueError

# Longer codes amplify rounding too much, so a larger cluster gives each tile a group this large.
GROUP = 32


def resolve_stragglers(stragglers: int | None, workers: int) -> int:
    if stragglers is None:
        return max(1, min(workers, GROUP) // 8) if workers > 1 else 0
    stragglers = whole_number("stragglers", stragglers, least=0)
    if stragglers >= workers:
        raise CodedValueError(
            f"A cluster of {workers} workers cannot spare {stragglers}. "
            f"Use `stragglers` <= {workers - 1}, or add workers."
        )
    if stragglers >= MAX_SHARDS:
        raise CodedValueError(f"A code has at most {MAX_SHARDS} shards. Use fewer `stragglers`.")
    return stragglers


@lru_cache(maxsize=1024)
def tolerates(quorum: Quorum, workers: int, stragglers: int) -> bool:
    return quorum.tolerates(usual_homes(quorum.goal.code, workers), stragglers)


@lru_cache(maxsize=1024)
def can_lose(quorum: Quorum, workers: int) -> int:
    return quorum.can_lose(usual_homes(quorum.goal.code, workers))


def host_ring(by_host: Sequence[int]) -> list[int]:
    """Return the host of each worker, in the order in which workers are given shards."""
    ranks = range(max(by_host, default=0))
    return [host for rank in ranks for host, workers in enumerate(by_host) if rank < workers]


def can_lose_hosts(quorum: Quorum, by_host: Sequence[int]) -> int:
    ring = host_ring(by_host)
    homes = usual_homes(quorum.goal.code, len(ring))
    return quorum.can_lose({slot: ring[worker] for slot, worker in homes.items()})


def shortfall(quorum: Quorum, workers: int, stragglers: int | None) -> str | None:
    """Return a warning if a code that the user chose gives less than it should."""
    code = quorum.goal.code
    claimed = can_lose(Quorum(quorum.goal), workers)
    if stragglers is not None and claimed < stragglers:
        return (
            f"{code} on {workers} workers tolerates the loss of {max(claimed, 0)}, not of the "
            f"{stragglers} that `stragglers` asks for. Give it more shards."
        )
    if not tolerates(quorum, workers, max(0, claimed if stragglers is None else stragglers)):
        kept = can_lose(quorum, workers)
        when = (
            f"only while at most {kept} workers are lost" if kept >= 0 else "for no set of shards"
        )
        return (
            f"{code} is sure to keep the accuracy promised {when}. Past that a product waits, or "
            "raises AccuracyError. Use a larger `tol`, double precision, or a smaller code."
        )
    return None
