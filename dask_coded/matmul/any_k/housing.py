"""Give each shard a home that keeps the tolerance, and tell the owner when there is none."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

from dask_coded.coding.quorum import Quorum, Tolerance
from dask_coded.compat import cluster
from dask_coded.compat.edits import clients_of, is_handed_over, sent_with
from dask_coded.compat.state import TaskState
from dask_coded.matmul.any_k import home_choice
from dask_coded.matmul.any_k.home_choice import Candidate, HomeRequest, SlotHomes
from dask_coded.matmul.any_k.shards import ChunkPhase, CodedChunk, ShardLayout, ShardTracker

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin


class Housing:
    def __init__(self, plugin: CodedPlugin, shards: ShardTracker) -> None:
        self._scheduler, self._edits = plugin.scheduler, plugin.edits
        self._watchdog = plugin.watchdog
        self._attachments, self._scaling, self._shards = plugin.attachments, plugin.scaling, shards

    def review(self, layout: ShardLayout, now: float) -> bool:
        """Update a layout's homes. Return whether any of them has yet to be sent its shard."""
        chunks = [chunk for chunk in layout.chunks if chunk.phase is not ChunkPhase.LAZY]
        needs = {(chunk.storage.quorum, chunk.storage.tolerance) for chunk in chunks}
        owed = {
            slot for chunk in chunks for slot, ts in chunk.shards.items() if self._needs_sending(ts)
        }
        workers = self._candidates(layout, now)
        is_stored = any(chunk.phase is ChunkPhase.STORED for chunk in chunks)
        is_homeless = is_stored and not any(each.allowed for each in workers.values())

        def shortfall(homes: SlotHomes) -> int:
            return sum(
                sum(asked) - sum(self._kept(quorum, asked, homes)) for quorum, asked in needs
            )

        storage, may_stray = layout.storage, layout.restriction.is_loose or is_homeless
        request = HomeRequest(
            storage.shards, shortfall, owed, may_stray, storage.band * storage.shards
        )
        layout.homes = home_choice.choose(layout.homes, workers, request)
        layout.known.intersection_update(workers)
        if not owed:
            layout.known.update(layout.homes.values())
        self._await_workers(layout, not is_stored and shortfall(layout.homes) > 0, now)
        if layout.is_open and layout.homes:
            self._redirect(chunks)
            self._warn(layout, chunks)
        return bool(owed)

    def _needs_sending(self, shard: TaskState) -> bool:
        if shard.who_has:
            return self._scaling.is_leaving(self._shards.holder(shard))
        return shard.state != "erred"

    def workers_needed(self) -> int:
        """Return how many workers an adaptive cluster must keep, for every array's tolerance."""
        needs = {
            (chunk.storage.quorum, chunk.storage.shards, chunk.storage.tolerance)
            for layout in self._shards.layouts.values()
            for chunk in layout.chunks
            if chunk.phase is not ChunkPhase.LAZY
        }
        return max((_workers_needed(*need) for need in needs), default=0)

    def _candidates(self, layout: ShardLayout, now: float) -> dict[str, Candidate]:
        watchdog = self._watchdog
        return {
            address: Candidate(
                ws.host,
                watchdog.phase(ws),
                given_up=watchdog.away(ws, now) > watchdog.limits.grace,
                allowed=layout.restriction.allows(ws),
                is_new=address not in layout.known,
            )
            for address, ws in self._scheduler.workers.items()
            if not self._scaling.is_leaving(ws) and ws not in self._attachments.refused
        }

    def _await_workers(self, layout: ShardLayout, is_short: bool, now: float) -> None:
        """On a cluster that is starting or adapts, give the other workers time to come."""
        if layout.expects_until is None or not layout.homes:
            is_growing = not layout.homes or now < self._scaling.adaptive_until
            layout.expects_until = (now + self._watchdog.limits.grace) if is_growing else now
        layout.is_open = not is_short or now >= layout.expects_until

    def _redirect(self, chunks: list[CodedChunk]) -> None:
        """Send each shard that is being made to its new home. Its last task only carries it."""
        for chunk in chunks:
            for ts in chunk.shards.values():
                if ts.processing_on not in (None, self._shards.home(ts)) and not is_handed_over(ts):
                    self._edits.send_again(ts)
            if chunk.phase is ChunkPhase.PERSISTING:
                self._shards.changed_chunks.add(chunk)

    def _kept(
        self, quorum: Quorum, asked: Tolerance, homes: SlotHomes, repair_error: float = 0
    ) -> Tolerance:
        workers = self._scheduler.workers
        hosts = {slot: workers[home].host for slot, home in homes.items()}
        return Tolerance(
            min(asked.workers, _can_lose(quorum, homes, repair_error)) if asked.workers else 0,
            min(asked.hosts, _can_lose(quorum, hosts, repair_error)) if asked.hosts else 0,
        )

    def _warn(self, layout: ShardLayout, chunks: list[CodedChunk]) -> None:
        messages, homes = set(), layout.homes
        kept_by = functools.cache(functools.partial(self._kept, homes=homes))  # chunks are alike
        for chunk in chunks:
            asked, shards = chunk.storage.tolerance, chunk.shards.values()
            repair_error = max(sent_with(ts)[1] for ts in shards)
            kept = kept_by(chunk.storage.quorum, asked, repair_error=repair_error)
            if kept not in (asked, chunk.told):
                if kept.workers < asked.workers:
                    state = f"{len(set(homes.values()))} workers can now lose {kept.workers}"
                    remedy = f"not {asked.workers}. Add workers, or persist its `repair()`"
                else:
                    hosts = {self._scheduler.workers[home].host for home in homes.values()}
                    state = f"{len(hosts)} hosts can now lose {kept.hosts}"
                    remedy = f"not {asked.hosts}. Add workers on other hosts"
                message = f"A CodedArray on {state} of them, {remedy}."
                messages |= {(client, message) for ts in shards for client in clients_of(ts)}
            chunk.told = kept
        for client, message in messages:
            cluster.warn(self._scheduler, client, message)


def _can_lose(quorum: Quorum, places: Mapping[int, Hashable], repair_error: float) -> int:
    numbers: dict[Hashable, int] = {}
    pattern = [(slot, numbers.setdefault(places[slot], len(numbers))) for slot in sorted(places)]
    return _can_lose_of(quorum, tuple(pattern), repair_error)


@functools.lru_cache(maxsize=256)
def _can_lose_of(quorum: Quorum, pattern: tuple[tuple[int, int], ...], repair_error: float) -> int:
    return max(0, quorum.can_lose(dict(pattern), repair_error))


@functools.lru_cache(maxsize=64)
def _workers_needed(quorum: Quorum, shards: int, asked: Tolerance) -> int:
    for count in range(asked.workers + 1, 0 if asked.hosts else shards):
        if _can_lose(quorum, {slot: slot % count for slot in range(shards)}, 0) >= asked.workers:
            return count
    return shards
