"""`CodedArray.reencode`: from one storage of a matrix to another."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from dask_coded.coding import precision
from dask_coded.coding.chunks import is_sparse
from dask_coded.coding.code import Code, whole_number
from dask_coded.coding.quorum import Tolerance
from dask_coded.errors import CodedValueError, warn
from dask_coded.planning.environment import Environment
from dask_coded.planning.sizes import Axis
from dask_coded.planning.storage import Guarantee
from dask_coded.stored import keeping, storages
from dask_coded.stored.chunk_storage import ChunkStorage
from dask_coded.stored.shards import recoding
from dask_coded.stored.shards.storage import ShardStorage

Storage = ChunkStorage | ShardStorage


class Target(NamedTuple):
    """The arguments of `reencode`. None leaves a number as it is."""

    m: int | None = None
    n: int | None = None
    p: int | None = None
    shards: int | None = None
    stragglers: int | None = None


def reencoded(storage: Storage, target: Target) -> Storage:
    """Return a storage that meets the target. It is the same one if nothing need change."""
    if isinstance(storage, ShardStorage):
        return _of_shards(storage, target)
    if target._replace(stragglers=None) != Target():
        return _in_code(storage, _code_for(storage, target), target.stragglers)
    if target.stragglers is not None:
        return _tolerating(storage, target.stragglers)
    if not storage.client:
        return storage
    environment = Environment.find(code=storage.code)
    usual = Environment.find().stragglers  # for an array that never could lose a worker
    tolerance = storage.tolerance._replace(workers=storage.tolerance.workers or usual)
    has_grown = sum(keeping.stripe_shape(environment, tolerance)) > storage.code.shards
    most_holders = min(environment.awake, len(storage.keys))
    is_spread = not has_grown and storage.health().workers >= most_holders
    if is_spread and tolerance == storage.tolerance:
        return storage
    return storage.restored(tolerance, environment)


def _tolerating(storage: ChunkStorage, stragglers: int) -> ChunkStorage:
    environment = Environment.find(stragglers, storage.code, hosts=storage.tolerance.hosts)
    tolerance = keeping.tolerance_in(environment, storage.tolerance.hosts)
    return storage if tolerance == storage.tolerance else storage.restored(tolerance, environment)


def like(storage: Storage, leader: Storage) -> Storage:
    """Return a storage in the leader's code, whatever the history of either."""
    if isinstance(leader, ChunkStorage):
        if isinstance(storage, ChunkStorage):
            found = _tolerating(storage, leader.tolerance.workers)
            return found if found.code == leader.code else replace(found, code=leader.code)
        return storages.as_chunks(_request(storage, leader.tolerance), like=leader.code)
    if isinstance(storage, ChunkStorage):
        return _in_code(storage, leader.code, None, leader)
    old, goal = storage.shards, leader.shards
    recoding.check_partner(old.inner, goal)
    if (goal.code, goal.stragglers, goal.inner) == (old.code, old.stragglers, old.inner):
        return storage
    new = recoding.recoded(old, storage.source, goal.code, goal.stragglers, goal.inner)
    return ShardStorage(new, storage.source)


def repaired(storage: Storage) -> Storage:
    """Return a storage with no damage and the full tolerance: the same one if it has those."""
    if isinstance(storage, ShardStorage):
        shards = recoding.repaired(storage.shards)
        return storage if shards is storage.shards else ShardStorage(shards)
    if not storage.client:
        return storage
    found = storage.health()
    is_whole = not found.missing and found.can_lose >= storage.tolerance.workers
    if is_whole and not storage.client.asynchronous and not storage.verify():
        return storage
    return storage.restored(storage.tolerance, Environment.find(code=storage.code))


def _of_shards(storage: ShardStorage, target: Target) -> ShardStorage:
    old = recoding.restored(storage.shards) if target == Target() else storage.shards
    numbers = dict(zip("mnp", target))
    code = recoding.target_code(old, numbers, target.shards, target.stragglers)
    kept = old.stragglers
    if code != old.code or target.stragglers is not None:
        kept = recoding.tolerated(old, code, target.stragglers)
    if (code, kept) == (old.code, old.stragglers):
        return storage if old is storage.shards else ShardStorage(old)
    new = recoding.recoded(old, storage.source, code, kept, old.inner)
    return ShardStorage(new, storage.source)


def _code_for(storage: ChunkStorage, target: Target) -> Code:
    m, n, p = (
        getattr(storage.code, name) if value is None else whole_number(name, value, least=1)
        for name, value in zip("mnp", target)
    )
    if target.shards is not None:
        return Code(m, n, p, target.shards)
    found = Environment.find(target.stragglers, storage.code)
    wanted = storage.tolerance.workers if target.stragglers is None else found.stragglers
    if wanted >= (workers := found.cluster.workers):
        warn(f"{workers} workers cannot spare {wanted}. Add workers to restore the tolerance.")
    inner = Axis(storage.chunks[storage.side == "left"]).largest
    headroom = precision.headroom(precision.widest(storage.meta.dtype), inner)
    return Guarantee(workers, min(wanted, workers - 1), headroom).fresh(m, n, p)


def _in_code(
    storage: ChunkStorage, code: Code, stragglers: int | None, leader: ShardStorage | None = None
) -> ShardStorage:
    if storage.is_exact or is_sparse(storage.meta):
        raise CodedValueError(
            f"This matrix is sparse or was encoded with `exact=True`, and {code} would mix its "
            "rows. Change only `stragglers`, or encode a dense `decode()` without `exact`."
        )
    request = _request(storage, storage.tolerance)
    if leader or stragglers is not None:
        request = replace(request, stragglers=stragglers)
    elif storage.tolerance.workers >= Environment.find(code=code).cluster.workers:
        request = replace(request, stragglers=None)
    if storage.skips_nan:
        request = replace(request, matrix=storage.operand(False).copy())
    coded_as = precision.widest(request.dtype)
    return storages.as_shards(request, code, coded_as, leader.shards if leader else None)


def _request(storage: Storage, tolerance: Tolerance) -> storages.Request:
    matrix = storage.checked()
    return storages.Request(matrix, storage.array.dtype, storage.side, *tolerance)
