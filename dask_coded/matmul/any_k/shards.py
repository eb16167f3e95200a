"""Persisted shards are data. Cut them off from their source, and notice when one is lost."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from dask.typing import Key
from distributed import Scheduler

from dask_coded.backups.lineage import first_input, role_of, upstream
from dask_coded.backups.restrictions import Restriction
from dask_coded.backups.roles import ShardSpec
from dask_coded.backups.workers.judging import FROZEN
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.coding.quorum import Tolerance
from dask_coded.compat.edits import Edits, clients_of, sent_with
from dask_coded.compat.state import TaskState, WorkerState
from dask_coded.matmul.any_k.home_choice import SlotHomes

logger = logging.getLogger(__name__)


class ChunkPhase(Enum):
    LAZY = auto()  # its shards are tasks like any other
    PERSISTING = auto()
    STORED = auto()  # cut off from its source: a lost shard is rebuilt from the others


@dataclass(eq=False)
class ShardLayout:
    """A set of chunks whose equal slots share a home, so that partners meet where they lie."""

    storage: ShardSpec
    restriction: Restriction
    known: set[str]  # the workers that were there when it got its homes
    homes: SlotHomes = field(default_factory=dict)
    chunks: set[CodedChunk] = field(default_factory=set)
    is_open: bool = True  # or else its homes are too few, and more workers are expected
    expects_until: float | None = None


@dataclass(eq=False)
class CodedChunk:
    storage: ShardSpec
    layout: ShardLayout
    shards: dict[int, TaskState] = field(default_factory=dict)
    phase: ChunkPhase = ChunkPhase.LAZY
    parents: list[TaskState] = field(default_factory=list)  # held while it is being persisted
    told: Tolerance | None = None  # what its owner last heard of


class ShardTracker:
    def __init__(self, scheduler: Scheduler, edits: Edits, watchdog: Watchdog) -> None:
        self._scheduler, self._edits, self._watchdog = scheduler, edits, watchdog
        self.chunks: dict[Key, CodedChunk] = {}  # by the key of each shard
        self.layouts: dict[Hashable, ShardLayout] = {}
        self.holders: dict[TaskState, WorkerState] = {}  # of several copies, the one that counts
        self.changed_chunks: set[CodedChunk] = set()
        self.changed_layouts: set[ShardLayout] = set()
        self.lost: list[TaskState] = []  # stored shards that wait to be rebuilt
        self.beyond_repair = 0  # how many lost shards and chunks could not be rebuilt

    def phase(self, ts: TaskState) -> ChunkPhase | None:
        return chunk.phase if (chunk := self.chunks.get(ts.key)) else None

    def is_persisted(self, ts: TaskState) -> bool:
        return self.phase(ts) in (ChunkPhase.PERSISTING, ChunkPhase.STORED)

    def home(self, shard: TaskState) -> WorkerState | None:
        layout = self.chunks[shard.key].layout
        address = layout.homes.get(shard.key[-1]) if layout.is_open else None
        return self._scheduler.workers.get(address)

    def holder(self, shard: TaskState) -> WorkerState:
        """Return the worker whose copy counts, for a shard that is in memory."""
        if self.holders.get(shard) not in shard.who_has:
            home = self.home(shard)
            self.holders[shard] = min(shard.who_has, key=lambda ws: (ws is not home, ws.address))
        return self.holders[shard]

    def place(self, shard: TaskState) -> WorkerState | None:
        """Return the worker where a shard is best read, or else where it will be made."""
        if not shard.who_has:
            return self.home(shard)
        holder = self.holder(shard)
        return min(shard.who_has, key=lambda ws: (self._watchdog.phase(ws), ws is not holder))

    def anchor(self, ts: TaskState) -> TaskState | None:
        """Return the persisted shard that decides where this task runs, if one does."""
        found = None
        while (role := role_of(ts)) and role.follows and (source := first_input(ts)):
            ts = source
            found = ts if self.is_persisted(ts) else found
            if ts.who_has and found is ts:
                break
        return found

    def add(self, shards: Iterable[TaskState]) -> list[TaskState]:
        """Take in the shards of a graph that is being submitted. Return the newly persisted."""
        fresh: dict[Any, CodedChunk] = {}
        wanted = []
        for ts in sorted(shards, key=lambda each: len(role_of(each).storage.ancestors)):
            if ts.key not in self.chunks:
                self.chunks[ts.key] = chunk = self._chunk_for(ts, fresh)
                chunk.shards[ts.key[-1]] = ts
                if (anchor := self.anchor(ts)) and (parent := self.place(anchor)):
                    chunk.layout.homes.setdefault(ts.key[-1], parent.address)
            chunk = self.chunks[ts.key]
            if clients_of(ts) and chunk.phase is ChunkPhase.LAZY:
                chunk.phase = ChunkPhase.PERSISTING
                wanted.append(chunk)
            if self.is_persisted(ts):
                self._edits.insist(ts)
            self.changed_layouts.add(chunk.layout)
        for chunk in wanted:
            self.changed_chunks.add(chunk)
            # All their siblings too, without which a lost one could not be rebuilt.
            _, parents, _ = upstream(chunk.shards.values(), self.is_persisted)
            families = {self.chunks[ts.key] for ts in parents}
            chunk.parents = [ts for each in families for ts in each.shards.values()]
            for parent in chunk.parents:
                self._edits.hold(parent)
        return [ts for chunk in wanted for ts in chunk.shards.values()]

    def _chunk_for(self, ts: TaskState, fresh: dict[Any, CodedChunk]) -> CodedChunk:
        position, storage = ts.key[:-1], role_of(ts).storage
        if position not in fresh:
            known = (self.chunks.get((*position, slot)) for slot in range(storage.shards))
            chunk = next(filter(None, known), None) or CodedChunk(storage, self._layout_for(ts))
            chunk.layout.chunks.add(chunk)
            fresh[position] = chunk
        return fresh[position]

    def _layout_for(self, ts: TaskState) -> ShardLayout:
        storage, restriction = role_of(ts).storage, Restriction.of(ts)
        if (storage.layout, restriction) not in self.layouts:
            older = (self.layouts.get((each, restriction)) for each in storage.ancestors)
            parent = next(filter(None, older), None)
            known = set(parent.known if parent else self._scheduler.workers)
            self.layouts[storage.layout, restriction] = ShardLayout(storage, restriction, known)
        return self.layouts[storage.layout, restriction]

    def transition(self, ts: TaskState, start: str, finish: str) -> None:
        chunk = self.chunks[ts.key]
        if finish == "forgotten":
            self._remove(ts, chunk)
        elif chunk.phase is ChunkPhase.PERSISTING and finish in ("memory", "released", "erred"):
            self.changed_chunks.add(chunk)
        elif chunk.phase is ChunkPhase.STORED:
            self.beyond_repair += finish == "erred"
            if finish == "memory":
                self._edits.make_data(ts)
            elif finish == "released" and not (ts.who_wants or ts.waiters):
                self._edits.mark_irreplaceable(ts)
            elif finish == "released" and start in ("memory", "erred"):
                self._lose(ts)
        if finish == "memory":
            (self.holders[ts],) = ts.who_has

    def _lose(self, ts: TaskState) -> None:
        self._edits.link(ts, self._edits.gate())
        self.lost.append(ts)
        logger.info("Rebuilding the shard %r from the others, because it was lost.", ts.key)
        self.changed_layouts.add(self.chunks[ts.key].layout)

    def _remove(self, ts: TaskState, chunk: CodedChunk) -> None:
        del self.chunks[ts.key], chunk.shards[ts.key[-1]]
        self.holders.pop(ts, None)
        if not chunk.shards:
            self._end_persisting(chunk, ChunkPhase.LAZY)
            layout = chunk.layout
            layout.chunks.remove(chunk)
            if not layout.chunks:
                del self.layouts[layout.storage.layout, layout.restriction]

    def workers_changed(self) -> None:
        self.changed_layouts.update(self.layouts.values())

    def store(self) -> None:
        """Turn into data each chunk that has all its shards, but for any behind a frozen worker."""
        changed, self.changed_chunks = self.changed_chunks, set()
        for chunk in changed:
            present = {slot: ts for slot, ts in chunk.shards.items() if ts.who_has}
            absent = [ts for ts in chunk.shards.values() if not ts.who_has]
            if chunk.phase is not ChunkPhase.PERSISTING:
                continue
            if not any(map(clients_of, chunk.shards.values())):
                self._end_persisting(chunk, ChunkPhase.LAZY)
            elif not all(map(self._is_cut_off, absent)):
                continue
            elif len({sent_with(ts)[0] for ts in present.values()}) > 1:
                # A source that gave different values the second time. Start again from one reading.
                for ts in present.values():
                    self._edits.discard_result(ts)
            elif not absent or chunk.storage.quorum.accepts(present):
                self._end_persisting(chunk, ChunkPhase.STORED)
                for ts in chunk.shards.values():
                    self._edits.make_data(ts)
                for ts in absent:
                    self._lose(ts)
                    self._edits.send_again(ts)

    def _is_cut_off(self, ts: TaskState) -> bool:
        """Return whether a shard is made from one that only a frozen worker has."""
        parent = self.anchor(ts)
        is_frozen = parent is not None and self._watchdog.reach(parent) is FROZEN
        return is_frozen and parent is not None and self.home(ts) not in parent.who_has

    def _end_persisting(self, chunk: CodedChunk, phase: ChunkPhase) -> None:
        chunk.phase = phase
        while chunk.parents:
            self._edits.unhold(chunk.parents.pop())

    def validate(self) -> None:
        for key, chunk in self.chunks.items():
            ts = chunk.shards[key[-1]]
            assert self._scheduler.tasks[key] is ts
            assert chunk in chunk.layout.chunks
            assert not chunk.parents or chunk.phase is ChunkPhase.PERSISTING
            assert not (chunk.phase is ChunkPhase.STORED and ts.who_has and ts.dependencies)
