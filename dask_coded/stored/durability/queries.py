"""What a client asks the scheduler about stored data. Each function here runs there."""

from __future__ import annotations

import asyncio
import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dask.typing import Key
from distributed import Scheduler

from dask_coded.backups.lineage import role_of
from dask_coded.backups.roles import is_stored_chunk
from dask_coded.backups.workers.watchdog import responsive
from dask_coded.compat.state import WorkerState
from dask_coded.plugin.installation import plugin_keeping, plugin_of
from dask_coded.stored.durability import tasks
from dask_coded.stored.durability.records import Group, StoredResult, holders_among
from dask_coded.stored.health import Health
from dask_coded.stored.passes.calls import unless_frozen

_BATCH_BYTES = 2**27  # that a worker checks at once, for they may have been spilled


class Findings(NamedTuple):
    """The addresses of the workers that have damaged data, and of those that did not answer."""

    damaged: list[str]
    unchecked: list[str]


def health(keys: Sequence[Key], scheduler: Scheduler) -> Health | None:
    """Return the health of the stored chunks among these keys, or None if there are none."""
    chunks = [
        ts for key in keys if (ts := scheduler.tasks.get(key)) and is_stored_chunk(role_of(ts))
    ]
    plugin, awake = plugin_keeping(scheduler, keys), responsive(scheduler)
    known = plugin.keeper.chunks if plugin else {}
    found = [_health(x, awake) for x in {known[ts.key].group for ts in chunks if ts.key in known}]
    if plain := [ts for ts in chunks if ts.key not in known and ts.who_wants]:
        is_whole = all(awake.intersection(ts.who_has or ()) for ts in plain)
        holders = awake.intersection(ws for ts in plain for ws in ts.who_has or ())
        missing = 0 if is_whole else 1
        found.append(_GroupHealth(-missing, -missing, 1, missing, holders))
    return _weakest(found) if found else None


def everything(scheduler: Scheduler) -> dict[str, Health]:
    """Return the health of all stored chunks, by the name of what they were persisted as."""
    plugin, awake = plugin_of(scheduler), responsive(scheduler)
    found = defaultdict[str, list[_GroupHealth]](list)
    for group in plugin.keeper.groups if plugin else ():
        found[str(group.role.batch)].append(_health(group, awake))
    return {name: _weakest(each) for name, each in sorted(found.items())}


def nbytes(keys: Sequence[Key], scheduler: Scheduler) -> int | None:
    """Return the bytes of these chunks and their parity, or None if some are yet to be made."""
    plugin = plugin_of(scheduler)
    known = plugin.keeper.chunks if plugin else {}
    digests = [digest for key in keys if key in known and (digest := known[key].digest)]
    if len(digests) < len(keys):
        return None
    blocks = (block for group in {known[key].group for key in keys} for block in group.blocks())
    return sum(digest.size for digest in digests) + sum(block.task.nbytes for block in blocks)


async def verify(keys: Sequence[Key], scheduler: Scheduler, may_wait: bool) -> Findings | None:
    """Have every copy of these chunks and of their parity checked. None if that cannot be done."""
    if not (may_wait and (plugin := plugin_keeping(scheduler, keys))):
        return None
    chunks = [chunk for key in keys if (chunk := plugin.keeper.chunks.get(key))]
    blocks = [block for group in {chunk.group for chunk in chunks} for block in group.blocks()]
    held = defaultdict[WorkerState, list[StoredResult]](list)
    for stored in [*(chunk for chunk in chunks if chunk.digest), *blocks]:
        for ws in stored.task.who_has or ():
            held[ws].append(stored)
    verdicts = await asyncio.gather(*(_is_intact(scheduler, ws, each) for ws, each in held.items()))
    by_verdict = defaultdict[bool | None, list[str]](list)
    for ws, verdict in zip(held, verdicts):
        by_verdict[verdict].append(ws.address)
    return Findings(sorted(by_verdict[False]), sorted(by_verdict[None]))


async def _is_intact(
    scheduler: Scheduler, ws: WorkerState, held: list[StoredResult]
) -> bool | None:
    """Return whether a worker's copies are intact, or None if it does not answer."""
    while held:
        batch, total = [], 0
        while held and total < _BATCH_BYTES:
            batch.append(held.pop())
            total += batch[-1].task.nbytes
        call = functools.partial(tasks.are_intact, [getattr(x, "digest", None) for x in batch])
        verdict = await unless_frozen(scheduler, ws, call, [each.task.key for each in batch])
        if not verdict:
            return verdict
    return True


class _GroupHealth(NamedTuple):
    can_lose: int
    can_lose_hosts: int
    pieces: int  # of the widest stripe
    missing: int  # from the stripe that lacks most
    holders: set[WorkerState]


def _health(group: Group, awake: set[WorkerState]) -> _GroupHealth:
    holder = holders_among(awake)
    holders, layout = set(map(holder, [*group.chunks, *group.blocks()])), group.layout
    if layout is None or not layout.blocks:
        missing = 1 if None in holders else 0
        return _GroupHealth(-missing, -missing, 1, missing, holders - {None})
    stripes = [layout.pieces(stripe) for stripe in layout.blocks]
    return _GroupHealth(
        layout.can_lose(holder),
        layout.can_lose(lambda stored: (ws := holder(stored)) and ws.host),
        max(map(len, stripes)),
        max(sum(None in map(holder, piece) for piece in pieces) for pieces in stripes),
        holders - {None},
    )


def _weakest(found: Collection[_GroupHealth]) -> Health:
    missing = max(each.missing for each in found)
    return Health(
        can_lose=min(each.can_lose for each in found),
        shards=max(each.pieces for each in found) - missing,
        missing=missing,
        workers=len(set().union(*(each.holders for each in found))),
        can_lose_hosts=min(each.can_lose_hosts for each in found),
    )
