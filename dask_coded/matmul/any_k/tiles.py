"""Tell each tile's `TileState` what has happened, and carry out what it answers."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from dask.task_spec import TaskRef
from dask.typing import Key
from distributed import KilledWorker

from dask_coded.backups.journal import token_of
from dask_coded.backups.lineage import role_of, upstream
from dask_coded.backups.roles import ALIAS, Decode, Keep, Output, RoleTask, ShardRole
from dask_coded.backups.workers.judging import LATE
from dask_coded.compat.edits import ACTIVE, GATE
from dask_coded.compat.state import TaskState
from dask_coded.matmul.any_k.shards import ChunkPhase, ShardTracker
from dask_coded.matmul.any_k.tile_progress import Tile, TileProgress
from dask_coded.matmul.any_k.tile_state import Event, Instruction, TilePhase, TileState, Verb
from dask_coded.matmul.any_k.window import Window
from dask_coded.matmul.any_k.workloads import UNKNOWN_SECONDS, Workloads

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin


class Tiles:
    def __init__(self, plugin: CodedPlugin, shards: ShardTracker, workloads: Workloads) -> None:
        self._scheduler, self._edits, self._lineage = plugin.scheduler, plugin.edits, plugin.lineage
        self._watchdog, self._journal = plugin.watchdog, plugin.journal
        self._repeats = plugin.repeats
        self._shards, self._workloads = shards, workloads
        self._progress = TileProgress(plugin.watchdog, shards, workloads)
        self.by_decode: dict[Key, Tile] = {}
        self.by_product: dict[Key, set[Tile]] = {}
        self.by_input: dict[Key, set[Tile]] = {}
        self.active: set[Tile] = set()
        self.dirty: set[Tile] = set()
        self.window = Window[Tile]()
        self._turns = itertools.count()

    def add(self, decode: TaskState) -> None:
        """Cut a newly submitted decode off from its products, so that Dask starts none of them."""
        by_key = {ts.key: ts for ts in decode.dependencies}
        products = {slot: by_key[ref.key] for slot, ref in enumerate(decode.run_spec.args)}
        tile = self._register(decode, role_of(decode), products, is_rebuild=False)
        self._detach(tile)
        # A step that queues behind one long product delays the product that it feeds.
        self._edits.prioritise(tile.steps, ahead_of=products.values())
        self._edits.park([*products.values(), *tile.steps])

    def add_backup(self, decode: TaskState, like: Tile) -> None:
        """Add a second decode of the same products, which chooses among them anew."""
        state = TileState(like.role.quorum, turn=like.state.turn)
        tile = replace(like, decode=decode, state=state, job=None)
        self._index(tile)
        self._detach(tile)

    def rebuild(self, shard: TaskState) -> None:
        """Make a tile that rebuilds a lost shard from its siblings."""
        chunk = self._shards.chunks.get(shard.key)
        if chunk is None or shard.key in self.by_decode or shard.state not in ACTIVE:
            return
        name, *position, own = shard.key
        products = {}
        for slot, sibling in chunk.shards.items():
            if slot != own:
                key = name.replace("shard", "heal", 1), *position, own, slot
                spec = RoleTask(key, ALIAS, TaskRef(sibling.key))
                products[slot] = self._edits.new_task(key, spec, [sibling], like=shard)
        self._lineage.adopt(products.values())
        if not shard.processing_on:
            self._edits.restrict(shard, None)  # its home has been chosen with that in mind
        role = chunk.storage.rebuilder(own)
        self.dirty.add(self._register(shard, role, products, is_rebuild=True))

    def shards_were_persisted(self, shards: Iterable[TaskState]) -> None:
        """Let the tiles that would have made these shards read them, and release their source."""
        tasks, seen, tiles = list(shards), set[TaskState](), set[Tile]()
        for ts in tasks:
            tiles.update(self.by_product.get(ts.key, ()))
            fresh = {each for each in ts.dependents - seen if role_of(each)}
            seen |= fresh
            tasks += [
                each for each in fresh if not isinstance(role_of(each), Output | ShardRole | Keep)
            ]
        for tile in tiles:
            held, inputs = set(tile.shards_to_hold), tile.inputs
            self._unindex(tile)
            self._trace(tile)
            self._index(tile)
            for shard in set(tile.shards_to_hold) - held if tile.job else ():
                self._edits.hold(shard)
            for shard in held - set(tile.shards_to_hold) if tile.job else ():
                self._edits.unhold(shard)
            for each in inputs - tile.inputs:
                self._edits.cut(tile.decode, each)
            self.dirty.add(tile)

    def owns(self, ts: TaskState) -> bool:
        """Return whether this very task, and not a later one with its key, is a tile's product."""
        tiles = self.by_product.get(ts.key, ())  # tasks are equal if their keys are
        return any(each is ts for tile in tiles for each in tile.products.values())

    def _register(
        self, decode: TaskState, role: Decode, products: dict[int, TaskState], is_rebuild: bool
    ) -> Tile:
        state = TileState(role.quorum, next(self._turns))
        tile = Tile(decode, decode.run_spec, role, state, products, is_rebuild)
        self._trace(tile)
        self._index(tile)
        return tile

    def _trace(self, tile: Tile) -> None:
        is_persisted = self._shards.is_persisted
        tile.steps, tile.shards, tile.inputs = upstream(tile.products.values(), is_persisted)
        tile.reads = {
            slot: upstream([product], is_persisted)[1] if tile.shards else set()
            for slot, product in tile.products.items()
        }

    def _index(self, tile: Tile) -> None:
        self.by_decode[tile.decode.key] = tile
        for table, key in self._entries(tile):
            table.setdefault(key, set()).add(tile)

    def _unindex(self, tile: Tile) -> None:
        del self.by_decode[tile.decode.key]
        for table, key in self._entries(tile):
            table[key].discard(tile)
            if not table[key]:
                del table[key]

    def _entries(self, tile: Tile) -> Iterator[tuple[dict[Key, set[Tile]], Key]]:
        yield from ((self.by_product, ts.key) for ts in tile.products.values())
        yield from ((self.by_input, ts.key) for ts in tile.inputs | tile.shards)

    def _remove(self, tile: Tile) -> None:
        self._unindex(tile)
        self.dirty.discard(tile)
        for product in tile.products.values():
            self._edits.let_go(product)

    def transition(self, ts: TaskState, finish: str, now: float) -> None:
        """Record a task's change of state. No other transition may be made from inside it."""
        if finish in ("memory", "erred"):
            readers = self.by_input.get(ts.key, ())
            self.dirty.update(each for each in readers if len(each.decode.waiting_on or ()) == 1)
        elif finish == "released":
            self.dirty.update(self.window.weights.keys() & self.by_input.get(ts.key, ()))
        if finish not in ACTIVE:  # a product may be placed just after its tile is forgotten
            self._workloads.assign(ts, None)
            for tile in self.by_product.get(ts.key, ()):
                self.dirty.add(tile)
                if finish == "forgotten" and not (tile.job or tile.is_rebuild):
                    self._edits.mark_irreplaceable(tile.decode)
        if ts.key in self.by_decode:
            tile = self.by_decode[ts.key]
            self.dirty.add(tile)
            if finish == "forgotten":
                self._tell(tile, Event.UNWANTED, now)
                self._remove(tile)
            elif finish == "waiting":  # at once: the client may drop the shards straight after
                self._tell(tile, Event.WANTED, now)

    def workers_changed(self) -> None:
        self.dirty.update(each for each in self.active if each.state.phase is TilePhase.MULTIPLYING)

    def reconsider(self) -> None:
        """Look again at the tiles that are under way: a thread may have come free for a spare."""
        self.dirty.update(self.window.weights)

    def awaits(self, product: TaskState) -> bool:
        """Return whether a tile waits for this product, with no spare that could replace it."""
        return any(
            tile.state.phase is TilePhase.MULTIPLYING
            and any(tile.products[slot] is product for slot in tile.state.chosen)
            for tile in self.by_product.get(product.key, ())
        )

    def admit(self, now: float) -> Tile | None:
        """Start and return the most urgent tile whose inputs are ready, if there is room for it."""
        if not self.window.ready:
            return None
        watchdog, running = self._watchdog, self._scheduler.running
        threads = sum(ws.nthreads for ws in running if watchdog.phase(ws) <= LATE)
        is_idle = any(not ws.processing for ws in running)
        is_idle = is_idle or bool(watchdog.suspects and watchdog.is_any_idle())
        tile = self.window.admit(threads, now - watchdog.limits.silence if is_idle else 0.0)
        if tile:
            self._tell(tile, Event.ADMITTED, now)
        return tile

    def backlog(self) -> tuple[int, float]:
        """Return the count and the seconds of the waiting products that any worker could take."""
        count, seconds = 0, 0.0
        for tile in self.window.ready:
            if not tile.shards:
                usual = self._watchdog.usual_seconds(next(iter(tile.products.values())))
                count += tile.role.quorum.fewest
                seconds += tile.role.quorum.fewest * (usual or UNKNOWN_SECONDS)
        return count, seconds

    def reconcile(self, tile: Tile, now: float) -> None:
        decode, state = tile.decode, tile.state
        if decode.state not in ACTIVE:
            self._tell(tile, Event.UNWANTED, now)
            if self._shards.phase(decode) and tile.is_rebuild:
                self._edits.make_data(decode)
                self._remove(tile)
            return
        self._tell(tile, Event.WANTED, now)
        for shard in tile.shards_to_hold:
            self._edits.start(shard)  # if it was dropped before its siblings, and submitted again
        if decode.state == "waiting" and state.phase is TilePhase.DECODING:
            self._tell(tile, Event.LOST, now)
            self.dirty.add(tile)
            return
        has_inputs = len(decode.waiting_on or ()) <= 1
        if has_inputs:
            self._tell(tile, Event.INPUTS_READY, now)
        if state.phase is TilePhase.READY and decode in self._lineage.originals:
            self.window.withdraw(tile, token_of(decode.key))  # those in it may wait for this one
            self._tell(tile, Event.ADMITTED, now)
        if state.phase is TilePhase.MULTIPLYING and not self._has_killed_too_many(tile):
            self._carry_out(tile, state.review(self._progress.of(tile, now)), now)
        # One that has lost an input makes room, perhaps for the very tile that is that input.
        runs = state.phase is TilePhase.MULTIPLYING and has_inputs and not state.blocked
        # Products of persisted shards have no inputs to hold, so they weigh half.
        weight = len(state.chosen) * (1 if tile.shards else 2) if runs else 0
        self.window.weigh(tile, token_of(decode.key), weight, now)

    def _tell(self, tile: Tile, event: Event, now: float) -> None:
        self._carry_out(tile, tile.state.handle(event), now)

    def _carry_out(self, tile: Tile, instructions: Iterable[Instruction], now: float) -> None:
        for verb, slots in instructions:
            products = [tile.products[slot] for slot in slots]
            match verb:
                case Verb.OPEN:
                    self._open(tile, now)
                case Verb.QUEUE:
                    self.window.queue(tile, token_of(tile.decode.key), tile.decode.priority)
                case Verb.START | Verb.BACK_UP:
                    self._start(tile, *products, is_backup=verb is Verb.BACK_UP)
                case Verb.STOP:
                    for product in products:
                        self._edits.unhold(product)
                        if product not in self._edits.holds:
                            self._workloads.assign(product, None)
                case Verb.BIND:
                    self._bind(tile, slots)
                case Verb.UNBIND:
                    self._detach(tile)
                case Verb.RESTART:
                    self._restart(tile)
                case Verb.FAIL:
                    error = self._culprit(tile) or tile.role.quorum.refusal(slots)
                    self._edits.fail(tile.decode, error)
                case Verb.CLOSE:
                    self._close(tile, now)

    def _open(self, tile: Tile, now: float) -> None:
        tile.job = self._journal.open(tile.decode.key, tile.role, now)
        tile.earlier_deaths = tile.deaths
        self.active.add(tile)
        for shard in tile.shards_to_hold:
            self._edits.hold(shard)

    def _close(self, tile: Tile, now: float) -> None:
        tile.job = None
        self.active.discard(tile)
        self.window.withdraw(tile, token_of(tile.decode.key))
        self.window.weigh(tile, token_of(tile.decode.key), 0, now)
        for shard in tile.shards_to_hold:
            self._edits.unhold(shard)
        for ts in (*tile.products.values(), *tile.steps):
            self._edits.forgive(ts)  # or a retry would never run it
        if not tile.is_rebuild and any(ts.state == "forgotten" for ts in tile.products.values()):
            self._edits.mark_irreplaceable(tile.decode)

    def _start(self, tile: Tile, product: TaskState, *, is_backup: bool) -> None:
        workloads = self._workloads
        if not (product.who_has or product in workloads.assigned):
            if anchor := self._shards.anchor(product):
                workloads.assign(product, self._shards.place(anchor))
            elif not role_of(product).follows:
                taken = {workloads.worker_of(each) for each in tile.products.values()}
                workloads.assign(product, workloads.best_worker(product, taken))
        if tile.job:
            is_backup |= tile.decode in self._lineage.originals
            tile.job.counts["backups" if is_backup else "started"] += 1
        self._edits.hold(product)
        self._edits.start(product)

    def _restart(self, tile: Tile) -> None:
        """Drop a tile's results. From the second time on, drop inputs whose copies may differ."""
        # Copies differ if the input was made again while it was in use.
        inputs = filter(self._repeats.can_remake, tile.inputs if tile.state.restarts > 1 else ())
        copied = [ts for ts in inputs if len(ts.who_has or ()) > 1]
        for reader in {tile}.union(*(self.by_input[ts.key] for ts in copied)):
            if reader.state.phase is TilePhase.MULTIPLYING:
                self.dirty.add(reader)
                for ts in (*reader.products.values(), *reader.steps):
                    self._edits.discard_result(ts)
        for ts in copied:
            self._edits.discard_result(ts)

    def _bind(self, tile: Tile, slots: Collection[int]) -> None:
        decode = tile.decode
        for dependency in list(decode.dependencies):
            self._edits.cut(decode, dependency)
        for product in map(tile.products.__getitem__, slots):
            self._edits.link(decode, product)
            if tile.job and decode not in self._lineage.originals:
                tile.job.mark_used(product.key, min(ws.address for ws in product.who_has))
        arguments = [
            TaskRef(tile.products[slot].key) if slot in slots else None
            for slot in range(max(slots) + 1)
        ]
        self._edits.rewrite(decode, RoleTask(decode.key, tile.role, *arguments))
        self._edits.run(decode)

    def _detach(self, tile: Tile) -> None:
        decode = tile.decode
        if decode.state == "forgotten":
            return
        for dependency in (self._edits.gate(), *tile.inputs):
            self._edits.link(decode, dependency)
        for product in tile.products.values():
            self._edits.cut(decode, product)
        self._edits.rewrite(decode, tile.spec)
        if failed := next((each for each in tile.inputs if each.state == "erred"), None):
            self._edits.fail(decode, failed.exception_blame)

    def _deaths_left(self, tile: Tile) -> int:
        """Return how many more workers may die. Spares share what Dask allows K products."""
        allowed = self._scheduler.allowed_failures * tile.role.quorum.fewest
        return max(allowed, tile.earlier_deaths) - tile.deaths

    def might_kill_too_many(self, product: TaskState) -> bool:
        """Return whether too many would die if this product and those running each killed one."""
        return any(
            sum(bool(ts.processing_on) for ts in tile.products.values())
            >= self._deaths_left(tile) + tile.role.quorum.fewest
            for tile in self.by_product.get(product.key, ())
            if tile.job and tile.deaths
        )

    def _has_killed_too_many(self, tile: Tile) -> bool:
        if self._deaths_left(tile) >= 0:
            return False
        allowed = self._scheduler.allowed_failures
        worst = max(tile.products.values(), key=lambda ts: ts.suspicious)
        self._edits.fail(tile.decode, KilledWorker(worst.key, self._watchdog.last_lost, allowed))
        return True

    def _culprit(self, tile: Tile) -> TaskState | None:
        """Return a task whose own exception explains the failure better than a count of shards."""
        tasks = (*tile.inputs, *tile.steps, *tile.shards, *tile.products.values())
        causes = filter(None, (ts.exception_blame for ts in tasks if ts.state == "erred"))
        stored = ChunkPhase.STORED
        return next(
            (ts for ts in causes if ts.exception and self._shards.phase(ts) != stored), None
        )

    def restore(self) -> None:
        """Give each decode its products back, as it was built. None may be under way."""
        for tile in list(self.by_decode.values()):
            for product in tile.products.values():
                self._edits.link(tile.decode, product)
            for dependency in tile.decode.dependencies - set(tile.products.values()):
                self._edits.cut(tile.decode, dependency)

    def validate(self) -> None:
        for tile in self.active:
            state, decode = tile.state, tile.decode
            state.validate()
            assert decode.state in ACTIVE
            assert (tile in self.window.ready) == (state.phase is TilePhase.READY)
            assert all(tile.products[slot] in self._edits.holds for slot in state.started)
            if state.phase is TilePhase.DECODING:
                assert decode.dependencies == {tile.products[slot] for slot in state.chosen}
            else:
                assert decode.state == "waiting"
                assert GATE in {ts.key for ts in decode.waiting_on}
        assert self.window.weights.keys() <= self.active
