"""Change a matrix's code: on each shard's own worker if possible, and else by decoding it."""

from __future__ import annotations

import itertools
from dataclasses import replace

import dask.array as da

from dask_coded.coding.code import Code, lineage, steps, whole_number
from dask_coded.coding.refinement import descends, routes
from dask_coded.errors import CodedValueError, warn
from dask_coded.operands import chunking, validation
from dask_coded.planning import tolerance
from dask_coded.planning.environment import Environment, cost_model
from dask_coded.planning.sizes import Chunks
from dask_coded.planning.storage import Guarantee, best_refinement
from dask_coded.stored.shards import product_graphs, verification
from dask_coded.stored.shards import shard_graphs as graphs
from dask_coded.stored.shards.health import client_of, health, locate
from dask_coded.stored.shards.shard_graphs import Shards


def target_code(
    shards: Shards, numbers: dict[str, int | None], count: int | None, stragglers: int | None
) -> Code:
    """Return the code with these ``numbers`` and ``count`` shards, or else the planner's."""
    code = shards.code
    environment = Environment.find(stragglers, code)
    guarantee = _guarantee(shards, environment, stragglers)
    if count is None and stragglers is None and set(numbers.values()) == {None}:
        return _planned(shards, environment, guarantee)
    m, n, p = (
        getattr(code, name) if value is None else whole_number(name, value, least=1)
        for name, value in numbers.items()
    )
    if count is None and (m, n, p) == (code.m, code.n, code.p):
        return guarantee.extended(code)
    if count is None:
        local = guarantee.local_route(code, m, n, p)
        if local is None and stragglers is None:  # workers that are gone may come back
            usual = max(guarantee.workers, lineage(code)[0].shards)
            local = replace(guarantee, workers=usual).local_route(code, m, n, p)
        return local or guarantee.fresh(m, n, p)
    fresh = Code(m, n, p, count)
    local_ones = [each for each in routes(code, m, n, p) if each.threshold <= each.shards == count]
    return max(local_ones, key=guarantee.holds, default=fresh)


def _guarantee(shards: Shards, environment: Environment, stragglers: int | None) -> Guarantee:
    workers = environment.cluster.workers
    if not environment.exists:  # splitting a shard brings no new worker
        workers = max(lineage(shards.code)[0].shards, 2 * (stragglers or 0))
    wanted = shards.stragglers if stragglers is None else stragglers
    if wanted >= workers:
        warn(f"{workers} workers cannot spare {wanted}. Add workers to restore the tolerance.")
    by_host = environment.by_host if environment.exists else (1,) * workers
    hosts = min(shards.hosts, len(by_host) - 1)
    return Guarantee(workers, min(wanted, workers - 1), shards.headroom, hosts, by_host)


def _planned(shards: Shards, environment: Environment, guarantee: Guarantee) -> Code:
    if not guarantee.holds(shards.code):
        return guarantee.extended(shards.code)
    encoding = replace(shards.encoding, cluster=environment.cluster)
    return best_refinement(encoding, cost_model(), guarantee)


def recoded(
    shards: Shards, source: da.Array | None, code: Code, stragglers: int, inner: Chunks
) -> Shards:
    """Return the shards in a new code. ``source`` is the matrix, if they are still lazy."""
    same_chunks = inner == shards.inner or validation.is_unknown(inner + shards.inner)
    if source is None and same_chunks and descends(code, shards.code):
        return advanced(replace(shards, stragglers=stragglers), code)
    if source is None:
        finer = not any(getattr(code, axis) % getattr(shards.code, axis) for axis in "mnp")
        remedy = "fewer `stragglers`, or add workers" if finer else "multiples of m, n and p"
        warn(
            f"{code} cannot be reached from {shards.code} by cutting shards where they lie, so "
            "the matrix is decoded and encoded again, and data moves between workers. To avoid "
            f"that, leave out `like` and `shards`, and ask for {remedy}."
        )
        source = product_graphs.decoded(shards)
    chunks = (shards.outer, inner)[:: 1 if shards.side == "left" else -1]
    found = Environment.find(code=code)
    source = chunking.in_chunks(source, chunks)
    bands = max(1, found.cluster.workers // code.shards)
    encoding = replace(shards.encoding, code=code, inner=source.chunks[shards.side == "left"])
    encoding = replace(
        encoding, stragglers=stragglers, bands=bands, cluster=found.cluster, banded=()
    )
    return graphs.encoded(source, encoding, found.losses)


def advanced(shards: Shards, code: Code) -> Shards:
    """Return the shards in ``code``, which must descend from their own."""
    later = lineage(code)[len(lineage(shards.code)) :]
    for extends, run in itertools.groupby(later, lambda each: steps(each)[-1].kind == "extend"):
        *_, reached = run
        shards = graphs.rebuilt(shards, reached, {}) if extends else graphs.refined(shards, reached)
    return shards


def tolerated(shards: Shards, code: Code, stragglers: int | None) -> int:
    """Return the tolerance that ``code`` gives, and warn if that is less than was asked for."""
    guarantee = _guarantee(shards, Environment.find(stragglers, shards.code), stragglers)
    if replace(guarantee, hosts=0).holds(code):  # the scheduler tells of hosts
        return guarantee.stragglers
    quorum = replace(shards, code=code).product_quorum
    kept = max(0, min(guarantee.stragglers - 1, tolerance.can_lose(quorum, guarantee.workers)))
    warn(
        f"{code} on {guarantee.workers} workers tolerates the loss of {kept}, not of "
        f"{guarantee.stragglers}. Leave `shards` out, or pass `stragglers={kept}` to accept that."
    )
    return kept


def repaired(shards: Shards) -> Shards:
    """Rebuild what is damaged or cannot be read, and add shards if fewer workers hold them."""
    damaged = verification.damage(shards, insist=False)
    if not client_of(shards):
        return graphs.rebuilt(shards, shards.code, {}, damaged) if damaged else shards
    missing = {}
    for position, chunk in locate(shards).items():
        homes = dict(chunk.homes)
        if lost := [slot for slot in range(shards.code.shards) if slot not in homes]:
            missing[position] = lost
    environment = Environment.find(code=shards.code)
    awake = environment.cluster.resized(environment.awake)
    code = _guarantee(shards, replace(environment, cluster=awake), None).extended(shards.code)
    is_sound = not (missing or damaged) and code == shards.code
    return shards if is_sound else graphs.rebuilt(shards, code, missing, damaged)


def restored(shards: Shards) -> Shards:
    """Repair shards that can lose no more workers. If they never could, use the default number."""
    if not client_of(shards) or health(shards).can_lose > 0:
        return shards
    wanted = shards.stragglers or Environment.find().stragglers
    new = repaired(replace(shards, stragglers=wanted))
    return shards if new.name == shards.name else new


def check_partner(inner: Chunks, leader: Shards) -> None:
    check_lengths(sum(inner), sum(leader.inner))
    chunking.check_aligned(inner, leader.inner)


def check_lengths(own: float, theirs: float) -> None:
    """Refuse partners whose inner dimensions differ."""
    if validation.differ(own, theirs):
        raise CodedValueError(
            f"The inner dimensions are {own} and {theirs}, so these matrices cannot be partners. "
            "Transpose one, or leave `like` out."
        )
