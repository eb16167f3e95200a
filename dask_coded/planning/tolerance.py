"""How many workers may fail, which codes allow that, and whether a given one does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from dask_coded.codes.code import MAX_SHARDS, Code, Form, Side, in_form, whole_number
from dask_coded.codes.decoding import Goal
from dask_coded.codes.quorum import Quorum
from dask_coded.codes.refinement import usual_homes
from dask_coded.errors import CodedValueError
from dask_coded.planning.text import counted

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


def product_codes(workers: int, stragglers: int, headroom: float) -> Iterator[Code]:
    """Codes worth weighing for a single product: the plain one, and a few of each family."""
    yield Code(1, 1, 1, 1 + stragglers)
    if not stragglers:
        return
    for m, n, p in ((2, 1, 1), (1, 2, 1), (2, 2, 1), (3, 2, 1), (4, 3, 1), (1, 1, 2), (2, 2, 2)):
        shards = p * m * n + p - 1 + stragglers
        if shards <= min(workers, GROUP):
            code = Code(m, n, p, shards)
            if tolerates(Quorum(Goal(code), headroom), workers, stragglers):
                yield code


def storage_code(
    side: Side, form: Form, outer: int, workers: int, stragglers: int, headroom: float
) -> Code:
    """The code that stores a matrix in the least memory, and keeps the promise of accuracy."""
    group = min(workers, max(GROUP, 2 * stragglers), MAX_SHARDS)
    for blocks in range(min(outer, group - stragglers, GROUP), 1, -1):
        m, n = (blocks, 1) if side == "left" else (1, blocks)
        code = in_form(Code(m, n, 1, blocks + stragglers), form)
        if tolerates(Quorum(Goal(code, side), headroom), workers, stragglers):
            return code
    return in_form(Code(1, 1, 1, 1 + stragglers), form)


def host_storage_code(
    side: Side,
    form: Form,
    outer: int,
    by_host: Sequence[int],
    stragglers: int,
    hosts: int,
    headroom: float,
) -> Code:
    """The same, if ``hosts`` whole machines may go too. ``by_host`` has the workers of each."""
    if hosts >= len(by_host):
        raise CodedValueError(
            f"The workers are on {counted(len(by_host), 'host')}, which cannot spare {hosts}. "
            f"Use `hosts` <= {len(by_host) - 1}, or add workers on other machines."
        )
    ring, codes = host_ring(by_host), []
    for count in range(2, min(len(ring), max(GROUP, 2 * stragglers), MAX_SHARDS) + 1):
        lost = sum(held for _, held in Counter(ring[:count]).most_common(hosts))
        for blocks in range(2, min(count - max(lost, stragglers), outer, GROUP) + 1):
            codes.append(Code(*((blocks, 1) if side == "left" else (1, blocks)), 1, count))
    for code in sorted(codes, key=lambda each: (each.shards / each.threshold, each.shards)):
        quorum = Quorum(Goal(in_form(code, form), side), headroom)
        if tolerates(quorum, len(ring), stragglers) and can_lose_hosts(quorum, by_host) >= hosts:
            return quorum.goal.code
    return in_form(Code(1, 1, 1, 1 + max(stragglers, hosts)), form)


def host_ring(by_host: Sequence[int]) -> list[int]:
    """The host of each worker, in the order in which they are given shards."""
    ranks = range(max(by_host, default=0))
    return [host for rank in ranks for host, workers in enumerate(by_host) if rank < workers]


def can_lose_hosts(quorum: Quorum, by_host: Sequence[int]) -> int:
    ring = host_ring(by_host)
    homes = usual_homes(quorum.goal.code, len(ring))
    return quorum.can_lose({slot: ring[worker] for slot, worker in homes.items()})


def shortfall(quorum: Quorum, workers: int, stragglers: int | None) -> str | None:
    """What a code that the user chose fails to give, if anything."""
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
