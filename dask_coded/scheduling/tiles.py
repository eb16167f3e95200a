"""Start as few of a decode's products as will do, and bind it to the first that arrive."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from dask.task_spec import TaskRef
from dask.typing import Key
from distributed.scheduler import TaskState

from dask_coded.scheduling import adapter, policy
from dask_coded.scheduling.adapter import ACTIVE, Adapter
from dask_coded.scheduling.journal import Job, Journal
from dask_coded.scheduling.lineage import role_of, upstream
from dask_coded.scheduling.placement import UNKNOWN_SECONDS, Placement
from dask_coded.scheduling.policy import Progress, Prospect
from dask_coded.scheduling.roles import LEND, Decode, RoleTask
from dask_coded.scheduling.storage import Store
from dask_coded.scheduling.suspicion import Standing
from dask_coded.scheduling.watchdog import Watchdog

# Products under way for each thread: one runs while the next one's inputs arrive.
_WINDOW = 2
# After this many fresh starts, a decode is left to say that its inputs keep changing.
_RESTARTS = 3


@dataclass(eq=False)
class Tile:
    """At rest, the decode depends on the gate and on ``sources``, and so Dask computes those."""

    decode: TaskState
    role: Decode
    products: dict[int, TaskState]
    steps: list[TaskState]
    stored: set[TaskState]
    reads: dict[int, set[TaskState]]  # which of those each slot needs
    sources: set[TaskState]
    heals: bool  # the decode is a lost shard
    spec: Any
    turn: int
    job: Job | None = None  # while the decode is wanted
    queued: bool = False
    admitted: bool = False
    started: set[int] = field(default_factory=set)
    launches: int = 0
    used: list[TaskState] = field(default_factory=list)
    weight: float = 0
    restarts: int = 0

    @property
    def held(self) -> Collection[TaskState]:
        """The shards that must stay while the decode is wanted. Healing keeps none alive."""
        return () if self.heals else self.stored


class Tiles:
    def __init__(
        self,
        edits: Adapter,
        watchdog: Watchdog,
        store: Store,
        placement: Placement,
        journal: Journal,
    ) -> None:
        self._edits, self._watchdog, self._store = edits, watchdog, store
        self._placement, self._journal = placement, journal
        self.by_decode: dict[Key, Tile] = {}
        self.by_product: dict[Key, Tile] = {}
        self._by_input: defaultdict[Key, set[Tile]] = defaultdict(set)
        self.active: set[Tile] = set()
        self._admitted: set[Tile] = set()
        self._ready: list[tuple[Any, int, Tile]] = []
        self._weight = 0.0
        self._turns = itertools.count()
        self.dirty: set[Tile] = set()

    def add(self, decode: TaskState) -> None:
        """Take the edges from a decode's products, as its graph is submitted."""
        by_key = {ts.key: ts for ts in decode.dependencies}
        products = {slot: by_key[ref.key] for slot, ref in enumerate(decode.run_spec.args)}
        tile = self._register(decode, role_of(decode), products, heals=False)
        self._detach(tile, products.values())
        self._edits.park([*products.values(), *tile.steps])

    def heal(self, shard: TaskState) -> list[TaskState]:
        """Make a tile that rebuilds a lost shard from its siblings, and return its new tasks."""
        group = self._store.group_of(shard)
        if group is None or shard.key in self.by_decode or shard.state not in ACTIVE:
            return []
        name, *position, own = shard.key
        products = {}
        for slot, sibling in group.members.items():
            if slot != own:
                key = name.replace("shard", "heal", 1), *position, own, slot
                spec = RoleTask(key, LEND, TaskRef(sibling.key))
                products[slot] = self._edits.new_task(spec, like=shard)
        self.dirty.add(self._register(shard, group.storage.rebuilder(own), products, heals=True))
        return list(products.values())

    def _register(
        self, decode: TaskState, role: Decode, products: dict[int, TaskState], heals: bool
    ) -> Tile:
        steps, stored, sources = upstream(products.values(), self._store.is_stored)
        reads = {
            slot: upstream([product], self._store.is_stored)[1] if stored else set()
            for slot, product in products.items()
        }
        spec, turn = decode.run_spec, next(self._turns)
        tile = Tile(decode, role, products, steps, stored, reads, sources, heals, spec, turn)
        self.by_decode[decode.key] = tile
        self.by_product.update((ts.key, tile) for ts in products.values())
        for source in sources | stored:
            self._by_input[source.key].add(tile)
        return tile

    def _unregister(self, tile: Tile) -> None:
        self._deactivate(tile)
        del self.by_decode[tile.decode.key]
        for product in tile.products.values():
            if self.by_product.get(product.key) is tile:
                del self.by_product[product.key]
            self._edits.let_go(product)
        for source in tile.sources | tile.stored:
            self._by_input[source.key].discard(tile)
            if not self._by_input[source.key]:
                del self._by_input[source.key]
        self.dirty.discard(tile)

    def transition(self, ts: TaskState, finish: str, now: float) -> None:
        """Take note. Nothing may be transitioned from inside another transition."""
        if finish in ("memory", "erred"):
            readers = self._by_input.get(ts.key, ())
            self.dirty.update(each for each in readers if len(each.decode.waiting_on or ()) == 1)
        elif finish == "released":
            self.dirty.update(each for each in self._by_input.get(ts.key, ()) if each.weight)
        if finish not in ACTIVE:  # a product may be placed just after its tile is forgotten
            self._placement.assign(ts, None)
        if tile := self.by_product.get(ts.key):
            if finish not in ACTIVE:
                self.dirty.add(tile)
            if finish == "forgotten" and not (tile.job or tile.heals):
                self._edits.strand(tile.decode)
        if tile := self.by_decode.get(ts.key):
            self.dirty.add(tile)
            if finish == "forgotten":
                self._unregister(tile)
            elif finish == "waiting":  # at once: the client may drop the shards in its next breath
                self._activate(tile, now)

    def workers_changed(self) -> None:
        self.dirty |= self._admitted

    def withdraw(self, product: TaskState) -> None:
        """Let a product go, so that the tile is free to choose again."""
        tile = self.by_product[product.key]
        self._stop(tile, [slot for slot in tile.started if tile.products[slot] is product])
        self.dirty.add(tile)

    def admit(self) -> Tile | None:
        """The most urgent tile whose sources are ready, if the cluster has room for it."""
        room = _WINDOW * sum(ws.nthreads for ws in self._edits.running) if self._ready else 0
        while self._ready and self._weight < max(room, 1):
            *_, tile = heapq.heappop(self._ready)
            tile.queued = False
            if tile.job:
                tile.admitted = True
                self._admitted.add(tile)
                return tile
        return None

    def backlog(self) -> tuple[int, float]:
        """The products that wait for room and that any worker could take, and their seconds."""
        count, seconds = 0, 0.0
        for *_, tile in self._ready:
            if tile.job and not tile.stored:
                usual = self._watchdog.usual_seconds(next(iter(tile.products.values())))
                count += tile.role.quorum.fewest
                seconds += tile.role.quorum.fewest * (usual or UNKNOWN_SECONDS)
        return count, seconds

    def reconcile(self, tile: Tile, now: float) -> None:
        decode = tile.decode
        if decode.state not in ACTIVE:
            self._rest(tile)
            return
        job = self._activate(tile, now)
        for shard in tile.held:
            if shard.state == "released":  # dropped before its siblings, and submitted again
                self._edits.send_to(shard, "waiting")
        if tile.used and decode.state == "waiting":  # it lost an input, or its worker
            self._unbind(tile)
        elif tile.admitted and not tile.used:
            self._advance(tile, job)
        elif not (tile.admitted or tile.queued) and len(decode.waiting_on or ()) <= 1:
            tile.queued = True
            heapq.heappush(self._ready, (decode.priority, tile.turn, tile))

    def _activate(self, tile: Tile, now: float) -> Job:
        if tile.job is None:
            tile.job = self._journal.job(tile.decode.key, now)
            tile.job.predicted_seconds = tile.role.predicted_seconds
            tile.job.stored = min((ts.key[0] for ts in tile.stored), default=None)
            self.active.add(tile)
            for shard in tile.held:
                self._edits.hold(shard)
        return tile.job

    def _deactivate(self, tile: Tile) -> None:
        if tile.job:
            self._stop(tile, list(tile.started))
            self._weigh(tile, 0)
            for shard in tile.held:
                self._edits.unhold(shard)
            tile.job, tile.admitted, tile.launches, tile.restarts = None, False, 0, 0
            self.active.discard(tile)
            self._admitted.discard(tile)

    def _rest(self, tile: Tile) -> None:
        if not tile.job and not tile.heals:
            return
        self._deactivate(tile)
        if tile.heals:
            self._edits.make_data(tile.decode)
            self._unregister(tile)
            return
        if tile.used:
            self._detach(tile, tile.used)
        # A product's failure must not outlive the attempt, or a retry would never run it.
        for ts in (*tile.products.values(), *tile.steps):
            if ts.state == "erred":
                self._edits.send_to(ts, "released")
                self._edits.commit()
        if any(ts.state == "forgotten" for ts in tile.products.values()):
            self._edits.strand(tile.decode)

    def _detach(self, tile: Tile, products: Collection[TaskState]) -> None:
        for dependency in (self._edits.gate(), *tile.sources):
            self._edits.link(tile.decode, dependency)
        for product in products:
            self._edits.cut(tile.decode, product)
        self._edits.rewrite(tile.decode, tile.spec)
        tile.used = []

    def _unbind(self, tile: Tile) -> None:
        for slot, product in tile.products.items():
            if product in tile.used and product.who_has:
                tile.started.add(slot)
                self._edits.hold(product)
        self._detach(tile, tile.used)
        failed = [source for source in tile.sources if source.state == "erred"]
        if failed:
            self._edits.fail(tile.decode, failed[0].exception_blame)
        self.dirty.add(tile)

    def _advance(self, tile: Tile, job: Job) -> None:
        quorum = tile.role.quorum
        found = {slot: self._prospect(tile, slot) for slot in tile.products}
        prospects = {slot: prospect for slot, prospect in found.items() if prospect}
        slots = policy.ranked(quorum, prospects, tile.turn)
        count = policy.enough(quorum, prospects, slots)
        if count is None:
            self._edits.fail(tile.decode, self._culprit(tile) or quorum.refusal(slots))
            return
        blocked = prospects[slots[count - 1]].standing == Standing.SILENT
        if not blocked and all(prospects[slot].progress == Progress.DONE for slot in slots[:count]):
            self._bind(tile, job, slots[:count])
            return
        for slot in slots[: count + tile.role.spares]:
            if slot not in tile.started and prospects[slot].standing < Standing.SILENT:
                job.counts["backups" if tile.launches >= count else "started"] += 1
                self._start(tile, slot)
        # One that has lost a source makes room, perhaps for the very tile that is that source.
        idle = blocked or len(tile.decode.waiting_on) > 1
        # Products of stored shards have no inputs to hold, so more of them may be under way.
        self._weigh(tile, 0 if idle else count / 2 if tile.stored else count)

    def _prospect(self, tile: Tile, slot: int) -> Prospect | None:
        """None for an erasure."""
        product, standing = tile.products[slot], self._watchdog.standing
        if product.who_has:
            best = min(map(standing, product.who_has))
            usable = Standing.TRUSTED if best == Standing.DOUBTED else best
            return Prospect(usable, Progress.DONE, drift=adapter.sent_with(product)[1])
        if product.state in ("erred", "forgotten") or self._has_failed_input(product):
            return None
        progress = Progress.STARTED if slot in tile.started else Progress.PARKED
        if any(not shard.who_has for shard in tile.reads[slot]):
            return None if tile.heals else Prospect(Standing.SILENT, progress)
        ws, anchor = self._placement.worker_of(product), self._store.anchor(product)
        if anchor:
            ws = product.processing_on or self._store.home(anchor)
        # A partner's shard may lie on another worker, which the product then depends on too.
        workers = filter(None, (ws, *map(self._store.home, tile.reads[slot] - {anchor})))
        return Prospect(
            max(map(standing, workers), default=Standing.TRUSTED),
            progress,
            self._placement.load(ws) if ws else 0,
            max((adapter.sent_with(shard)[1] for shard in tile.reads[slot]), default=0),
        )

    def _has_failed_input(self, ts: TaskState) -> bool:
        return ts.state == "released" and any(
            each.state == "erred" or (role_of(each) is not None and self._has_failed_input(each))
            for each in ts.dependencies
        )

    def _culprit(self, tile: Tile) -> TaskState | None:
        """A task whose own exception explains the failure better than a count of shards."""
        tasks = (*tile.sources, *tile.steps, *tile.stored, *tile.products.values())
        causes = (ts.exception_blame for ts in tasks if ts.state == "erred")
        return next((ts for ts in causes if ts and ts.exception and not self._is_sealed(ts)), None)

    def _is_sealed(self, ts: TaskState) -> bool:
        return (group := self._store.group_of(ts)) is not None and group.sealed

    def _start(self, tile: Tile, slot: int) -> None:
        product, placement = tile.products[slot], self._placement
        if anchor := self._store.anchor(product):
            placement.assign(product, self._store.home(anchor))
        else:
            taken = {placement.worker_of(tile.products[other]) for other in tile.started}
            placement.assign(product, placement.best_worker(product, taken))
        tile.started.add(slot)
        tile.launches += 1
        self._edits.hold(product)
        if product.state == "released":
            self._edits.send_to(product, "waiting")

    def _stop(self, tile: Tile, slots: Collection[int]) -> None:
        for slot in slots:
            tile.started.remove(slot)
            self._placement.assign(tile.products[slot], None)
            self._edits.unhold(tile.products[slot])

    def _weigh(self, tile: Tile, weight: float) -> None:
        self._weight += weight - tile.weight
        tile.weight = weight

    def _bind(self, tile: Tile, job: Job, slots: list[int]) -> None:
        decode, used = tile.decode, [tile.products[slot] for slot in slots]
        stamps = {adapter.sent_with(product)[0] for product in used}
        if (len(stamps) > 1 or () in stamps) and tile.restarts < _RESTARTS:
            self._restart(tile)
            return
        tile.used = used
        for dependency in list(decode.dependencies):
            self._edits.cut(decode, dependency)
        for product in used:
            self._edits.link(decode, product)
            job.mark_used(product.key, min(ws.address for ws in product.who_has))
        arguments = [
            TaskRef(tile.products[slot].key) if slot in slots else None
            for slot in range(max(slots) + 1)
        ]
        self._edits.rewrite(decode, RoleTask(decode.key, tile.role, *arguments))
        self._placement.place_decode(decode, used)
        self._edits.send_to(decode, "processing")
        self._stop(tile, list(tile.started))
        self._weigh(tile, 0)

    def _restart(self, tile: Tile) -> None:
        """A source was computed again with other values. Drop all that was made from the old."""
        tile.restarts += 1
        self._stop(tile, list(tile.started))
        self._edits.commit()
        for step in tile.steps:
            if step.who_has:
                self._edits.send_to(step, "released")
        self.dirty.add(tile)
