"""Read from the scheduler's state how promising each product of a tile is."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from dask_coded.backups.journal import Job
from dask_coded.backups.lineage import role_of
from dask_coded.backups.roles import Decode
from dask_coded.backups.workers.judging import FROZEN, HEALTHY, LATE, SLOW, WorkerPhase
from dask_coded.backups.workers.urgency import Urgency
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat.edits import sent_with
from dask_coded.compat.state import TaskState
from dask_coded.matmul.any_k.shards import ShardTracker
from dask_coded.matmul.any_k.tile_state import ProductStatus, Progress, TileState
from dask_coded.matmul.any_k.workloads import Workloads


@dataclass(eq=False)
class Tile:
    """A decode and its products. Until it is bound, the decode waits for the gate and inputs."""

    decode: TaskState
    spec: Any  # the decode's, as it was built
    role: Decode
    state: TileState
    products: dict[int, TaskState]
    is_rebuild: bool  # it makes a lost shard, and so keeps none of the others alive
    steps: list[TaskState] = field(default_factory=list)
    inputs: set[TaskState] = field(default_factory=set)
    shards: set[TaskState] = field(default_factory=set)  # persisted ones
    reads: dict[int, set[TaskState]] = field(default_factory=dict)  # those that each slot needs
    job: Job | None = None  # while the decode is wanted
    earlier_deaths: int = 0  # before that

    @property
    def shards_to_hold(self) -> Collection[TaskState]:
        return () if self.is_rebuild else self.shards

    @property
    def deaths(self) -> int:
        """The number of workers that died while they had one of the tile's products."""
        return sum(ts.suspicious for ts in self.products.values())


@dataclass
class TileProgress:
    watchdog: Watchdog
    shards: ShardTracker
    workloads: Workloads

    def of(self, tile: Tile, now: float) -> dict[int, ProductStatus]:
        found = {slot: self._of_slot(tile, slot, now) for slot in tile.products}
        return {slot: status for slot, status in found.items() if status}

    def _of_slot(self, tile: Tile, slot: int, now: float) -> ProductStatus | None:
        product, reads = tile.products[slot], tile.reads[slot]
        if product.who_has:
            reach, (input_checksum, repair_error) = self.watchdog.reach(product), sent_with(product)
            phase = reach if reach in (SLOW, FROZEN) else HEALTHY
            return ProductStatus(
                phase, Progress.DONE, repair_error=repair_error, input_checksum=input_checksum
            )
        if product.state in ("erred", "forgotten") or _has_failed_input(product):
            return None
        progress = Progress.STARTED if slot in tile.state.started else Progress.SPARE
        if any(not shard.who_has for shard in reads):
            return None if tile.is_rebuild else ProductStatus(FROZEN, progress)
        ws, anchor = self.workloads.worker_of(product), self.shards.anchor(product)
        phase = self._while_running(product, anchor, now) if product.processing_on else HEALTHY
        # A partner's shard may lie on another worker, which the product then depends on too.
        for shard in reads:
            reach = self.watchdog.reach(shard)
            if reach is FROZEN or not product.processing_on:
                phase = max(phase, reach)
        ws = ws or (anchor and self.shards.place(anchor))
        repair_error = max((sent_with(shard)[1] for shard in reads), default=0)
        return ProductStatus(phase, progress, self.workloads.load(ws) if ws else 0, repair_error)

    def _while_running(
        self, product: TaskState, anchor: TaskState | None, now: float
    ) -> WorkerPhase:
        """Return the phase of a product's worker if a spare may start now, and else HEALTHY."""
        ws = product.processing_on
        phase = self.watchdog.phase(ws)
        urgency = self.watchdog.urgency(product, ws, now) if phase else Urgency.NONE
        # No idle worker could steal it from its shard, so it cannot wait for one.
        is_tied = anchor is not None and phase in (LATE, SLOW)
        if urgency is Urgency.NOW or (urgency and (is_tied or self.watchdog.is_any_idle())):
            return phase
        return HEALTHY


def _has_failed_input(ts: TaskState) -> bool:
    return ts.state == "released" and any(
        each.state == "erred" or (role_of(each) is not None and _has_failed_input(each))
        for each in ts.dependencies
    )
