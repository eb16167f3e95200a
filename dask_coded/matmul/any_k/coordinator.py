"""The one interface by which the plugin and the backups reach the tasks of a `Code`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from dask_coded.backups.lineage import role_of
from dask_coded.backups.roles import Decode, ShardRole
from dask_coded.compat.edits import ACTIVE
from dask_coded.compat.state import TaskState
from dask_coded.matmul.any_k.housing import Housing
from dask_coded.matmul.any_k.moves import Moves
from dask_coded.matmul.any_k.shards import ShardTracker
from dask_coded.matmul.any_k.tiles import Tiles
from dask_coded.matmul.any_k.workloads import Workloads

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin

# Something to do, and the tasks that fail if it raises. None stands for all that are under way.
Action = tuple[Callable[[], Any], Collection[TaskState] | None]


class Coordinator:
    def __init__(self, plugin: CodedPlugin) -> None:
        scheduler, edits, watchdog = plugin.scheduler, plugin.edits, plugin.watchdog
        self._edits, self._ledger = edits, plugin.ledger
        self.shards = shards = ShardTracker(scheduler, edits, watchdog)
        self.housing = Housing(plugin, shards)
        self.moves = Moves(plugin, shards, self.housing)
        self.workloads = Workloads(scheduler, plugin.lineage, watchdog, plugin.placement, shards)
        self.tiles = Tiles(plugin, shards, self.workloads)

    @property
    def is_in_use(self) -> bool:
        return bool(self.tiles.by_decode or self.shards.chunks or self.workloads.assigned)

    @property
    def has_news(self) -> bool:
        shards = self.shards
        changes = shards.changed_chunks, shards.changed_layouts, shards.lost, self.tiles.dirty
        return any(changes)

    # What the plugin tells

    def add(self, submitted: Collection[TaskState], now: float) -> None:
        """Take in the shards and the decodes of a graph that is being submitted."""
        shards = (ts for ts in submitted if isinstance(role_of(ts), ShardRole))
        self.tiles.shards_were_persisted(self.shards.add(shards))
        self.moves.review(now)  # shards that have their inputs are about to be placed
        decodes = list(filter(self._is_new_decode, submitted))
        if not any(map(self.is_decode, submitted)):
            self._ledger.begin_anew(decodes)
        for ts in decodes:
            self.tiles.add(ts)

    def _is_new_decode(self, ts: TaskState) -> bool:
        is_known = self.is_decode(ts) or self.shards.phase(ts)
        is_whole = ts.state != "processing" and not ts.has_lost_dependencies
        return isinstance(role_of(ts), Decode) and is_whole and not is_known

    def transition(self, ts: TaskState, start: str, finish: str, now: float) -> None:
        self.tiles.transition(ts, finish, now)
        if self.shards.phase(ts):
            self.shards.transition(ts, start, finish)

    def workers_changed(self) -> None:
        self.tiles.workers_changed()
        self.shards.workers_changed()

    def shard_actions(self, now: float, *, is_tick: bool) -> Iterator[Action]:
        """Yield what is to be done for persisted shards: move, store and rebuild them."""
        shards = self.shards
        if is_tick or shards.changed_layouts:
            yield functools.partial(self.moves.review, now), None
        if shards.changed_chunks:
            yield shards.store, None
        while shards.lost:
            yield functools.partial(self.tiles.rebuild, shards.lost.pop()), None

    def tile_actions(self, now: float) -> Iterator[Action]:
        """Yield the next step of each tile that has news, and of those that there is room for."""
        tiles = self.tiles
        while tile := tiles.dirty.pop() if tiles.dirty else tiles.admit(now):
            yield functools.partial(tiles.reconcile, tile, now), [tile.decode]

    def decodes_under_way(self) -> list[TaskState]:
        return [tile.decode for tile in self.tiles.active if tile.decode.state in ACTIVE]

    def withdraw(self) -> None:
        """Leave each decode as it was built, and each shard as plain data."""
        self.tiles.restore()
        for chunk in self.shards.chunks.values():
            for ts in chunk.shards.values():
                self._edits.mark_irreplaceable(ts)

    def validate(self) -> None:
        self.tiles.validate()
        self.shards.validate()

    # What the backups ask. See `CodedTasks`.

    def is_shard(self, ts: TaskState) -> bool:
        return self.shards.is_persisted(ts)

    def is_product(self, ts: TaskState) -> bool:
        return ts.key in self.tiles.by_product

    def is_decode(self, ts: TaskState) -> bool:
        return ts.key in self.tiles.by_decode

    def anchor(self, ts: TaskState) -> TaskState | None:
        return self.shards.anchor(ts)

    def awaits(self, ts: TaskState) -> bool:
        return self.tiles.awaits(ts)

    def inputs_of(self, ts: TaskState) -> set[TaskState]:
        tile = self.tiles.by_decode.get(ts.key)
        return tile.inputs if tile else ts.dependencies

    def add_decode(self, ts: TaskState, like: TaskState) -> None:
        self.tiles.add_backup(ts, like=self.tiles.by_decode[like.key])

    def result_moved(self, ts: TaskState) -> None:
        self.tiles.dirty.update(self.tiles.by_product.get(ts.key, ()))
