"""This module reads the state of stored data from the plugin. That takes a look at every chunk."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from dask_coded.backups.roles import ShardSpec
from dask_coded.coding.quorum import Quorum, can_lose_shards
from dask_coded.compat.edits import clients_of, sent_with
from dask_coded.compat.state import TaskState, WorkerState
from dask_coded.matmul.any_k.shards import ChunkPhase, CodedChunk
from dask_coded.monitoring.record import StoredStatus
from dask_coded.stored.durability.records import Group, holders_among
from dask_coded.text import printable

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin

_STATES = "unreadable", "repairing", "degraded", "storing", "safe"  # from the worst to the best


class _Portion(NamedTuple):
    """A portion is a group of chunks that share parity, or the shards of one chunk."""

    name: str
    tasks: Collection[TaskState]
    tolerance: int
    can_lose: int
    missing: int
    is_new: bool  # it has yet to get its tolerance for the first time


def collections(plugin: CodedPlugin, frozen: Collection[str]) -> tuple[StoredStatus, ...]:
    """Return the state of each stored collection, the worst first. Frozen workers count as gone."""
    awake = {ws for address, ws in plugin.scheduler.workers.items() if address not in frozen}
    by_name = defaultdict[str, list[_Portion]](list)
    for part in *(_group(x, awake) for x in plugin.keeper.groups), *_shards(plugin, awake):
        by_name[part.name].append(part)
    found = (_collection(name, parts) for name, parts in by_name.items())
    return tuple(sorted(found, key=lambda each: (_STATES.index(each.state), each.name)))


def _collection(name: str, parts: list[_Portion]) -> StoredStatus:
    tasks = [ts for part in parts for ts in part.tasks]
    return StoredStatus(
        name=printable(name),
        owners=tuple(sorted(map(printable, {each for ts in tasks for each in clients_of(ts)}))),
        nbytes=sum(max(0, ts.nbytes) for ts in tasks),
        tolerance=max(part.tolerance for part in parts),
        can_lose=min(part.can_lose for part in parts),
        state=min(map(_state, parts), key=_STATES.index),
        pieces=len(tasks),
        missing=sum(part.missing for part in parts),
    )


def _state(part: _Portion) -> str:
    if part.is_new:
        return "storing"
    if part.can_lose < 0:
        return "unreadable"
    if part.can_lose >= part.tolerance:
        return "safe"
    return "repairing" if part.missing else "degraded"


def _group(group: Group, awake: set[WorkerState]) -> _Portion:
    holder = holders_among(awake)
    newest = group.next_layout or group.layout
    pieces = [*group.chunks, *(newest.all_blocks() if newest else ())]
    missing = sum(holder(each) is None for each in pieces)
    if group.layout:
        can_lose = group.layout.can_lose(holder)
    else:
        can_lose = 0 if all(map(holder, group.chunks)) else -1
    tasks, is_new = [each.task for each in pieces], not (group.layout or group.is_announced)
    return _Portion(
        str(group.role.batch), tasks, group.role.tolerance.workers, can_lose, missing, is_new
    )


def _shards(plugin: CodedPlugin, awake: set[WorkerState]) -> Iterator[_Portion]:
    tracker, can_lose = plugin.any_k.shards, functools.cache(_can_lose)
    for chunk in {each for each in tracker.chunks.values() if each.phase is not ChunkPhase.LAZY}:
        homes = {}
        for slot, ts in chunk.shards.items():
            if readable := awake.intersection(ts.who_has or ()):
                home = tracker.holder(ts)
                homes[slot] = home if home in readable else min(readable, key=str)
        tasks = list(chunk.shards.values())
        yield _Portion(
            name=tasks[0].key[0],
            tasks=tasks,
            tolerance=chunk.storage.tolerance.workers,
            can_lose=can_lose(chunk.storage, frozenset(homes.items()), _repair_error(chunk)),
            missing=len(tasks) - len(homes),
            is_new=chunk.phase is ChunkPhase.PERSISTING,
        )


def suffice(chunk: CodedChunk, slots: Collection[int]) -> bool:
    """Return whether the shards in these slots can make all the other shards of a chunk again."""
    return _reading(chunk.storage).accepts(slots, _repair_error(chunk))


def _can_lose(storage: ShardSpec, homes: Collection[tuple[int, WorkerState]], error: float) -> int:
    return can_lose_shards(_reading(storage), storage.quorum, dict(homes), error)


def _reading(storage: ShardSpec) -> Quorum:
    """Return the quorum that gives back the whole chunk."""
    quorum = storage.rebuilder(0).quorum
    return replace(quorum, goal=replace(quorum.goal, slot=None))


def _repair_error(chunk: CodedChunk) -> float:
    return max(sent_with(ts)[1] for ts in chunk.shards.values())
