"""These wrappers give the plugin a say in the scheduler's methods, where Dask offers no hook."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import dask
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Scheduler

from dask_coded.backups.workers.judging import FROZEN
from dask_coded.compat.displays import mend_groups_page
from dask_coded.compat.internals import NOTE
from dask_coded.compat.patches import patch_scheduler
from dask_coded.compat.state import TaskState, WorkerState, time
from dask_coded.plugin import submissions
from dask_coded.plugin.scheduler_plugin import CodedPlugin


def wrap(scheduler: Scheduler, plugin: CodedPlugin) -> None:
    """Wrap the scheduler's methods until the plugin stops."""
    wrappers = _Wrappers(scheduler, plugin)
    mend_groups_page(plugin.patches)
    patch_scheduler(
        scheduler,
        plugin.patches,
        workers_for=wrappers.workers_for,
        is_related=lambda ts: ts in plugin.lineage,
        is_placed=lambda ts: plugin.placement.is_placed(ts),
        droppable=wrappers.droppable,
        gather=wrappers.gather,
        retire=wrappers.retire,
        target=wrappers.target,
        flush=plugin.flush,
        submit=wrappers.submit,
        describe=wrappers.describe,
        permit=lambda key, run_id: plugin.permits.grant(key, run_id),
        released=plugin.keys_released,
        withheld=lambda: plugin.keeper.withheld,
    )


@dataclass
class _Wrappers:
    _scheduler: Scheduler
    _plugin: CodedPlugin

    def submit(self, original: Callable[..., Any], **graph: Any) -> Any:
        """Note how a graph was made and annotated, which Dask's hook does not tell the plugin."""
        annotations = dict(graph["global_annotations"] or {})
        kinds = {each.get("type") for each in graph["span_metadata"]["collections"]}
        self._plugin.submission = submissions.read(annotations, is_of_futures="Future" in kinds)
        return original(**{**graph, "global_annotations": annotations})

    def describe(self, original: Callable[..., Any], ts: TaskState) -> dict[str, Any]:
        """Return the message that gives a worker a task."""
        message = original(ts)
        if ts in self._plugin.lineage:
            try:
                self._plugin.permits.add_terms(ts, message)
                if recipe := self._plugin.keeper.recipe_for(ts):
                    message["annotations"] = {**message["annotations"], NOTE: pickle.dumps(recipe)}
            except Exception:
                with self._plugin.contained():
                    raise
        return message

    def workers_for(self, original: Callable[..., Any], ts: TaskState) -> set[WorkerState] | None:
        permitted, plugin = original(ts), self._plugin
        if ts in plugin.lineage:
            with plugin.contained():
                if plugin.backups.has_killed(ts) or plugin.any_k.tiles.might_kill_too_many(ts):
                    plugin.edits.insist(ts)
                    return set()
                chosen = plugin.keeper.workers_for(ts, time())
                if chosen is None and not plugin.placement.is_pinned(ts):
                    chosen = plugin.any_k.workloads.workers_for(ts)
                return plugin.placement.workers_for(ts, permitted) if chosen is None else chosen
        return permitted

    def droppable(self, address: str, keys: Collection[Key]) -> list[Key]:
        """Return the keys that a worker may drop: not those that are needed from it alone."""
        ws, phase = self._scheduler.workers.get(address), self._plugin.watchdog.phase

        def must_stay(ts: TaskState) -> bool:
            others = (ts.who_has or set()) - {ws}
            if others and phase(ws) < FROZEN and all(phase(each) is FROZEN for each in others):
                return True
            return self._plugin.any_k.moves.defends(ts, ws) or self._plugin.checkpoints.defends(
                ts, ws
            )

        related = self._plugin.lineage.related
        kept = {key for key in keys if key in related and must_stay(related[key])}
        if ws and self._plugin.keeper.groups:
            kept.update(key for key in keys if self._plugin.keeper.defends(key, ws, time()))
        if kept:
            self._plugin.wake()
        return [key for key in keys if key not in kept]

    async def gather(
        self, original: Callable[..., Any], keys: Collection[Key], serializers: Any = None
    ) -> Any:
        tasks, gather = set(map(self._scheduler.tasks.get, keys)), original(keys, serializers)
        if None in tasks or not any(ts in self._plugin.lineage for ts in tasks):
            return await gather
        self._plugin.wake()
        return await self._plugin.gathers.race(gather, tasks, serializers)

    async def retire(
        self, original: Callable[..., Any], workers: Any = None, **options: Any
    ) -> Any:
        """Move stored data off workers before Dask retires them.

        `cluster.scale` gives names for addresses. Dask ignores those, but the workers close anyway.
        """
        names = {str(name) for name in workers or options.get("names") or ()}
        named = [
            ws
            for ws in self._scheduler.workers.values()
            # The workers of a group are named by a suffix.
            if names & {ws.address, str(ws.name), str(ws.name).rpartition("-")[0]}
        ]
        plugin = self._plugin

        def has_data(ws: WorkerState) -> bool:
            return any(map(plugin.any_k.is_shard, ws.has_what)) or has_chunks(ws)

        def has_chunks(ws: WorkerState) -> bool:
            return plugin.keeper.is_vacating(ws, time())

        def must_wait_for(ws: WorkerState) -> bool:
            return plugin.wake() and (has_chunks(ws) or plugin.any_k.moves.is_vacating(ws))

        await plugin.scaling.vacate(list(filter(has_data, named)), must_wait_for)
        return await original(workers, **options)

    def target(self, original: Callable[..., int], target_duration: Any = None) -> int:
        """Return the adaptive target, with the tiles that we hold back and stored data's needs."""
        if target_duration is not None:  # an `Adaptive` is asking, and no mere monitor
            self._plugin.scaling.adaptive_until = time() + self._plugin.watchdog.limits.grace
        tasks, seconds = self._plugin.any_k.tiles.backlog()
        setting = target_duration or dask.config.get("distributed.adaptive.target-duration")
        threads = max((ws.nthreads for ws in self._scheduler.workers.values()), default=1)
        more = math.floor(min(tasks, seconds / parse_timedelta(setting)) / threads)
        needed = self._plugin.any_k.housing.workers_needed(), self._plugin.calls.workers_in_use()
        return max(original(target_duration) + more, *needed, self._plugin.keeper.workers_needed())
