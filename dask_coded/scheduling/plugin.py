"""The scheduler plugin. Its hooks take notes, and `_flush` acts on them once Dask is at rest."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Collection, Iterator
from typing import Any

import dask
from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin
from distributed.metrics import time
from distributed.scheduler import TaskState

from dask_coded.errors import CodedError
from dask_coded.scheduling import adapter
from dask_coded.scheduling.adapter import ACTIVE, NAME, Adapter
from dask_coded.scheduling.evacuation import Evacuation
from dask_coded.scheduling.journal import Journal, Run
from dask_coded.scheduling.lineage import Lineage, role_of
from dask_coded.scheduling.placement import Placement
from dask_coded.scheduling.roles import Decode, Keep
from dask_coded.scheduling.storage import Store
from dask_coded.scheduling.suspicion import Standing
from dask_coded.scheduling.tiles import Tile, Tiles
from dask_coded.scheduling.watchdog import Watchdog

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.025
# The watch goes on for this long after a job, while its result is being gathered.
_LINGER_SECONDS = 10.0


def install() -> None:
    """Add the plugin to the scheduler that is running this code, if one is."""
    for scheduler in adapter.schedulers_here():
        if NAME in scheduler.plugins:
            continue
        if not dask.config.get("coded.plugin"):
            plugin = Unprotected("the setting `coded.plugin` is false")
        elif missing := adapter.missing_internals(scheduler):
            plugin = Unprotected(f"this release of distributed lacks {', '.join(missing)}")
        else:
            plugin = CodedPlugin(scheduler)
        scheduler.add_plugin(plugin, name=NAME)


class Unprotected(SchedulerPlugin):
    """Stands in for the plugin, and says so once to each client that submits a product."""

    def __init__(self, reason: str) -> None:
        self._reason, self._warned = reason, set[str]()

    def update_graph(
        self, scheduler: Scheduler, *, client: str, tasks: list[Key], **_: Any
    ) -> None:
        if client not in self._warned and any(role_of(scheduler.tasks[key]) for key in tasks):
            self._warned.add(client)
            message = (
                "Coded products on this scheduler wait for all their shards, because "
                f"{self._reason}. Results are right, but a slow or frozen worker delays them."
            )
            scheduler.log_event("warn", adapter.warning(message))


def _is_news(record: logging.LogRecord) -> bool:
    """A graph that is submitted again differs from the one that we have edited, and rightly."""
    return not str(record.msg).startswith("Detected different `run_spec` for key ('coded-")


class CodedPlugin(SchedulerPlugin):
    def __init__(self, scheduler: Scheduler) -> None:
        logging.getLogger("distributed.scheduler").addFilter(_is_news)
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._flush_is_due = False
        self._begin(scheduler)

    def _begin(self, scheduler: Scheduler) -> None:
        self.edits = edits = Adapter(scheduler, keeps=lambda key: key in self.tiles.by_product)
        edits.intercept_status_changes(then=self._workers_changed)
        edits.intercept_restart(first=self._flush)
        edits.intercept_scaling(backlog=lambda: self.tiles.backlog())
        self.journal, self.lineage = Journal(), Lineage()
        self.watchdog = watchdog = Watchdog(edits, self.journal)
        self.store = store = Store(edits, watchdog)
        self.placement = Placement(edits, watchdog, store)
        self.tiles = Tiles(edits, watchdog, store, self.placement, self.journal)
        self.evacuation = Evacuation(edits, watchdog, self.lineage, store, self.tiles)
        self._live: set[Key] = set()  # related tasks that are under way
        self._last_busy = 0.0
        self._doomed: list[tuple[Tile, Exception]] = []

    def update_graph(
        self, scheduler: Scheduler, *, tasks: list[Key], keys: Collection[Key], **_: Any
    ) -> None:
        submitted = [scheduler.tasks[key] for key in tasks]
        if not self.lineage.extend(submitted):
            return
        with self._contained():
            if self._timer is None:  # so that no task is sent to a worker that is frozen already
                self.watchdog.apply(self.watchdog.judge(time()), time())
            self._wake()
            self.evacuation.requested.update(key for key in keys if key in self.lineage.related)
            self.store.add(ts for ts in submitted if isinstance(role_of(ts), Keep))
            decodes = [ts for ts in submitted if self._is_new_decode(ts)]
            if not any(ts.key in self.tiles.by_decode for ts in submitted):
                for ts in decodes:
                    self.journal.forget(ts.key)
            for ts in decodes:
                self.tiles.add(ts)
            for ts in submitted:
                if not ts.dependents:  # the ancestors of what we had already cut loose
                    self.edits.let_go(ts)

    def _is_new_decode(self, ts: TaskState) -> bool:
        known = ts.key in self.tiles.by_decode or self.store.group_of(ts)
        return isinstance(role_of(ts), Decode) and ts.state == "released" and not known

    def transition(self, key: Key, start: str, finish: str, *_: Any, **details: Any) -> None:
        ts = self.lineage.related.get(key)
        if ts is None and self._timer and start == "processing" and finish == "memory":
            self.watchdog.unrelated_task_finished(details.get("worker", ""), time())
        if ts is None or start == finish:
            return
        with self._contained():
            now = time()
            self._time(ts, start, finish, details, now)
            if finish == "waiting" and not ts.waiting_on:
                self.placement.place(ts)
            elif finish == "memory":
                for waiter in ts.waiters or ():
                    if waiter.state == "waiting" and not waiter.waiting_on:
                        self.placement.place(waiter)
            self.tiles.transition(ts, finish, now)
            if self.store.group_of(ts):
                self.store.transition(ts, start, finish)
            if finish in ACTIVE:
                self._live.add(key)
                self._wake()
            else:
                self._live.discard(key)
            if finish == "forgotten":
                self.lineage.forget(key)
                self.watchdog.task_forgotten(key)
                self.evacuation.requested.discard(key)
            self._flush_soon()

    def _time(self, ts: TaskState, start: str, finish: str, details: Any, now: float) -> None:
        if finish == "processing":
            self.watchdog.task_started(ts, now)
        if start != "processing" or not (began := self.watchdog.task_stopped(ts)):
            return
        run = Run(
            ts.key, began[0].address, began[1], now, "abandoned", ts.key in self.tiles.by_product
        )
        if finish == "memory":
            (ws,) = ts.who_has
            spans = [span for span in details["startstops"] if span["action"] == "compute"]
            begin, end = (spans[0]["start"], spans[0]["stop"]) if spans else (now, now)
            self.watchdog.task_finished(ts, ws, end - begin, now)
            run = run._replace(worker=ws.address, start=begin, stop=end, outcome="done")
        if role_of(ts):
            self.journal.job(ts.key, run.start).record(run)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._workers_changed()

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self.watchdog.worker_left(worker, time())
        self._workers_changed()

    def restart(self, scheduler: Scheduler) -> None:
        self.watchdog.stand_down(time())
        scheduler.clients.pop(NAME, None)
        self._begin(scheduler)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _workers_changed(self) -> None:
        self.tiles.workers_changed()
        self.store.workers_changed()
        if self._live or self.store.unsettled:
            self._wake()

    def _wake(self) -> None:
        self._last_busy = time()
        self._flush_soon()
        if self._timer is None:
            self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        now, edits = time(), self.edits
        if self._live or self.store.unsettled:
            self._last_busy = now
        elif now > self._last_busy + _LINGER_SECONDS:
            self._timer = None
            self.evacuation.requested.clear()
            self.watchdog.stand_down(time())
            return
        pause = _TICK_SECONDS * max(1 if self._live else 4, len(edits.workers) / 100)
        self._timer = self._loop.call_later(pause, self._tick)
        with self._contained():
            edits.keep_gate_alive()
            if self.watchdog.apply(self.watchdog.judge(now), now):
                self._workers_changed()
            for ws, standing in self.watchdog.suspects.items():
                if standing >= Standing.SLOW and edits.running:
                    self.evacuation.clear_out(ws, now)
            self.store.move(now)
        self._flush()

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        edits, tiles = self.edits, self.tiles
        with self._contained():
            while self._doomed:
                tile, error = self._doomed.pop()
                if tile.decode.state in ACTIVE:
                    edits.fail(tile.decode, error)
            edits.commit()
            self.store.seal()
            edits.commit()
            while self.store.lost:
                self.lineage.adopt(tiles.heal(self.store.lost.pop()))
            while due := tiles.dirty.pop() if tiles.dirty else tiles.admit():
                with self._contained([due]):
                    tiles.reconcile(due, time())
                    edits.commit()
            self.placement.free_the_stuck()
            edits.fill_free_threads()
        self._flush_is_due = False
        if self._doomed or tiles.dirty or self.store.has_news:
            self._flush_soon()

    @contextlib.contextmanager
    def _contained(self, victims: Collection[Tile] | None = None) -> Iterator[None]:
        """A fault of ours fails coded jobs, and nothing else."""
        try:
            yield
        except Exception as cause:
            logger.exception("The dask-coded plugin failed")
            error = CodedError(
                f"The scheduler plugin of dask-coded failed with {cause!r}. Please report it, with "
                "the scheduler's log. Setting `coded.plugin` to false runs products without it."
            )
            victims = self.tiles.active if victims is None else victims
            self._doomed += [(tile, error) for tile in victims if tile.decode.state in ACTIVE]
            self._flush_soon()
