"""This module holds the scheduler plugin.

Its hooks take notes, and `flush` acts on them once Dask is at rest.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from dask.typing import Key
from distributed import Scheduler

from dask_coded.backups.copies import Copies
from dask_coded.backups.effects import writers
from dask_coded.backups.effects.repeats import Repeats
from dask_coded.backups.journal import Journal, Origin, Run, token_of
from dask_coded.backups.ledger import Ledger
from dask_coded.backups.lineage import Lineage, Owner, is_barrier, role_of
from dask_coded.backups.rescue.attempts import Backups
from dask_coded.backups.rescue.checkpoints import Checkpoints
from dask_coded.backups.rescue.gathers import Gathers
from dask_coded.backups.rescue.needs import Needs
from dask_coded.backups.rescue.notices import Notices
from dask_coded.backups.rescue.permits import Permits
from dask_coded.backups.rescue.placement import Placement
from dask_coded.backups.rescue.prerequisites import Prerequisites
from dask_coded.backups.rescue.rescuer import Rescuer
from dask_coded.backups.workers.attachments import Attachments
from dask_coded.backups.workers.judging import FROZEN
from dask_coded.backups.workers.scaling import Scaling
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat import cluster, displays
from dask_coded.compat.edits import ACTIVE, Edits
from dask_coded.compat.patches import Patches
from dask_coded.compat.state import TaskState, time
from dask_coded.errors import CodedError
from dask_coded.matmul.any_k.coordinator import Action, Coordinator
from dask_coded.monitoring.monitor import Monitor
from dask_coded.plugin.submissions import DefaultJobs, Submission
from dask_coded.stored.durability.keeper import Keeper
from dask_coded.stored.passes.calls import Calls

if TYPE_CHECKING:  # with an untyped base, mypy would accept any attribute of the plugin
    SchedulerPlugin = object
else:
    from distributed import SchedulerPlugin

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.025
# The watch goes on for this long after a job, so that the next one knows whom to avoid.
_LINGER_SECONDS = 10.0
# The searches that grow with the size of a job get this share of the scheduler's time.
_SEARCHING_SHARE = 0.1


class CodedPlugin(SchedulerPlugin):
    """The plugin owns each feature's part on the scheduler, and passes Dask's events to them."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self._loop = scheduler, asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._flush_is_due = self._is_tick = self._is_closed = False
        self.faults = 0  # of its own
        self.is_preloaded = self.protects_all = False  # by the operator's choice
        self.attachments = Attachments(scheduler, then=self._workers_changed)
        self.submission = Submission()
        self._begin()
        self.patches = Patches()
        self.monitor = Monitor(self)

    def _begin(self) -> None:
        scheduler, attachments = self.scheduler, self.attachments
        self.live: set[Key] = set()  # related tasks that are under way
        self.edits = edits = Edits(scheduler, keeps=lambda ts: self.any_k.tiles.owns(ts))
        self.journal, self.lineage = journal, lineage = Journal(), Lineage()
        for ws in scheduler.workers.values():
            journal.worker_joined(ws.address, ws.name)
        self._default_jobs = DefaultJobs(self.live)
        self.watchdog = watchdog = Watchdog(scheduler, lineage, journal)
        self.scaling, self.copies = Scaling(self._workers_changed), Copies(scheduler)
        self.ledger = Ledger(scheduler, lineage, watchdog, journal, self.live)
        self.repeats = repeats = Repeats(lineage)
        placement = Placement(scheduler, edits, lineage, watchdog, attachments, repeats)
        self.placement = placement

        self.any_k: Coordinator = Coordinator(self)
        self.keeper, self.calls = Keeper(self), Calls()

        self.gathers, self.notices = Gathers(scheduler, watchdog), Notices(scheduler, watchdog)
        self.checkpoints = Checkpoints(edits, repeats, self.copies)
        self.permits = Permits(scheduler, edits, watchdog, attachments, placement, repeats)
        self.backups = Backups(
            edits, lineage, watchdog, placement, self.any_k, self.ledger, self.copies
        )
        prerequisites = Prerequisites(watchdog, lineage, self.any_k, repeats)
        needs = Needs(watchdog, lineage, self.any_k, self.gathers, prerequisites)
        self.rescuer = Rescuer(
            watchdog, needs, prerequisites, self.backups, self.permits, placement, self.notices
        )
        self._last_busy = self._next_search = 0.0
        self._to_fail: list[tuple[TaskState, Exception]] = []

    # Dask's hooks

    def update_graph(
        self, scheduler: Scheduler, *, client: str, tasks: list[Key], keys: set[Key], **_: Any
    ) -> None:
        submitted, submission = [scheduler.tasks[key] for key in tasks], self.submission
        if submission.mistake:
            cluster.warn(scheduler, client, submission.mistake)
        if not submission.is_of_futures:
            self.repeats.note_collection(submitted)
        ours = {ts.group: ts.key for ts in submitted if role_of(ts)}
        for key in ours.values():
            self.journal.submitted(token_of(key), Origin(client, submission.block))
        owner = None
        if (submission.token or self.protects_all) and not submission.is_exempt:
            token = submission.token or self._default_jobs.token_for(client, keys)
            job = self.journal.protected(token, client, time())
            owner = Owner(client, job, runs_anywhere=not (submission.token or ours))
        self.take_in(submitted, owner, pure=submission.is_pure)

    def take_in(
        self, submitted: list[TaskState], owner: Owner | None = None, *, pure: bool = False
    ) -> None:
        """Begin to follow those tasks of a graph that concern us."""
        if not self.lineage.extend(submitted, owner):
            return
        with self.contained():
            if not self.live:
                self.notices.told.clear()
            self.wake()
            related = filter(self.lineage.__contains__, submitted)
            feeders = writers.set_apart(related, self.edits)
            self.lineage.adopt(feeders, owner)
            submitted += feeders
            self.repeats.add(submitted, pure=pure)
            self.permits.graph_arrived()
            self.keeper.add(submitted, time())
            if owner:
                self.checkpoints.add(submitted)
            self.any_k.add(submitted, time())
            self.ledger.expect(submitted)
            for ts in submitted:
                if not ts.dependents:  # the ancestors of what we had already cut loose
                    self.edits.let_go(ts)

    def transition(self, key: Key, start: str, finish: str, *_: Any, **details: Any) -> None:
        """Follow a task. Dask calls this six times for every task, so the usual case is first."""
        ts = self.lineage.related.get(key)
        if finish == "memory" and start == "processing" and self._timer:
            self._note_work(key, ts, details)
        elif finish == "forgotten" and self.edits.is_committing:
            displays.leave_out(self.scheduler, key)
        if start == finish or (ts is None and not self.keeper.groups):
            return
        try:
            if self.keeper.groups:
                self.keeper.transition(key, start, finish)
                if self.keeper.has_news or self.edits.is_pending:
                    self.wake()
            if ts is not None:
                self._follow(ts, start, finish, details)
        except Exception:
            with self.contained():
                raise

    def _note_work(self, key: Key, ts: TaskState | None, details: Any) -> None:
        if not self.scheduler.tasks[key].prefix.name.startswith("rechunk"):  # plans count those
            self.journal.busy += sum(span["stop"] - span["start"] for span in _computed(details))
        if ts is None:
            self.watchdog.unrelated_task_finished(details.get("worker", ""), time())

    def _follow(self, ts: TaskState, start: str, finish: str, details: Any) -> None:
        key = ts.key
        is_coded = self.any_k.is_in_use
        if "processing" in (start, finish):
            self._time(ts, finish, details, time())
        elif finish == "waiting":
            self.ledger.open_if_expected(ts, time())
        if is_coded:
            self.any_k.transition(ts, start, finish, time())
        if finish == "memory" and is_barrier(ts) and not _computed(details):
            self.edits.discard_result(ts)  # a fetch from before its shuffle was restarted
        if finish in ACTIVE:
            self.live.add(key)
        else:
            self.live.discard(key)
        if finish == "forgotten":
            self.lineage.forget(ts)
            self.backups.forget(ts)
            self.rescuer.forget(ts)
            self.checkpoints.forget(ts)
            self.repeats.forget(ts)
            self.permits.forget(ts)
            self.notices.waits.pop(ts, None)
        if finish in ACTIVE and (is_coded or not self._timer or len(self.live) == 1):
            self.wake()
        has_holds = self.backups.of or self.backups.losers or self.checkpoints.kept
        if is_coded or has_holds or self.copies.to_drop or self.edits.is_pending:
            self._flush_soon()

    def _time(self, ts: TaskState, finish: str, details: Any, now: float) -> None:
        timing = self.watchdog.timings.pop(ts, None)
        if finish == "processing":
            self.watchdog.task_sent(ts, now)
        if timing is None:
            return
        self.permits.task_left_worker(ts, finish)
        span, worker, outcome = (timing.sent, now), timing.worker.address, "abandoned"
        if finish == "memory":
            spans, worker, outcome = _computed(details), details["worker"], "done"
            span = (spans[-1]["start"], spans[-1]["stop"]) if spans else (now, now)
            self.watchdog.task_finished(ts, timing, span[1] - span[0], now)
            self.checkpoints.finished(ts, span[1] - span[0])
        self.ledger.credit(ts, Run(ts.key, worker, *span, outcome, self.any_k.is_product(ts)))

    def keys_released(self, keys: Collection[Key]) -> None:
        """Note that a client has let keys go. Dask has no hook for that while we hold them too."""
        if self.keeper.groups:
            self.keeper.released(keys)
            if self.keeper.has_news:
                self.wake()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        if ws := scheduler.workers.get(worker):
            self.journal.worker_joined(worker, ws.name)
        self.monitor.retirement.worker_joined()
        self._workers_changed()

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self.watchdog.worker_left(worker, time())
        self.journal.worker_left(worker)
        self.attachments.worker_left(worker)
        self._workers_changed()
        self.monitor.look_soon()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._default_jobs.client_left(client)

    def log_event(self, topic: str, msg: Any) -> None:
        action = msg.get("action") if isinstance(msg, dict) else None
        if action == "worker-status-change":
            self._workers_changed()
        elif action == "remove-worker":  # unlike the hook, before Dask makes lost keys again
            self.checkpoints.review()

    def restart(self, scheduler: Scheduler) -> None:
        self.edits.holds.clear()
        self.edits.leave()
        self.calls.close()
        self._begin()

    async def close(self) -> None:
        self.stop()
        self.attachments.close()

    def withdraw(self) -> None:
        """Leave the scheduler and its workers as they would be without us. Nothing may be live."""
        self.checkpoints.release_all()
        self.keeper.close()
        self.flush()
        self.any_k.withdraw()
        self.flush()
        self.stop()
        self.attachments.detach_all()

    def stop(self) -> None:
        self._is_closed = True
        self.monitor.stop()
        self.patches.undo()
        self.calls.close()
        self.watchdog.nannies.watch(set())
        if self._timer:
            self._timer.cancel()

    # Acting

    @property
    def is_watching(self) -> bool:
        """The watchdog's phases are current only while this is true."""
        return self._timer is not None

    @property
    def _has_data(self) -> bool:
        return bool(self.any_k.shards.layouts or self.keeper.groups)

    def _workers_changed(self) -> None:
        self.any_k.workers_changed()
        self.keeper.workers_changed()
        if self.live or self._has_data:
            self.wake()

    def wake(self) -> bool:
        """Start or prolong the watch on workers. Return whether the plugin is still installed."""
        if self._is_closed:
            return False
        self._last_busy = time()
        self._flush_soon()
        if self._timer is None:
            self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
            self._watch()  # so that no task is sent to a worker that is frozen already
        return True

    def _watch(self) -> None:
        watchdog = self.watchdog
        if watchdog.judge(time()):
            self.monitor.look_soon()
            self._workers_changed()
        self.attachments.attach()
        self.attachments.tell(watchdog.avoided())

    def _tick(self) -> None:
        now, is_urgent = time(), bool(self.live or self.gathers.wanted or self.keeper.withheld)
        may_thaw = self._has_data and FROZEN in self.watchdog.suspects.values()
        if (
            is_urgent
            or self.any_k.moves.is_busy
            or self.keeper.is_busy
            or self.scaling.leaving
            or may_thaw
        ):
            self._last_busy = now
        elif now > self._last_busy + _LINGER_SECONDS:
            self._timer = None
            self.watchdog.stand_down(now)
            self.attachments.tell(set())
            return
        pause = _TICK_SECONDS * max(1 if is_urgent else 4, len(self.scheduler.workers) / 100)
        self._timer = self._loop.call_later(pause, self._tick)
        with self.contained():
            self.edits.keep_gate_alive()
            self._watch()
            self.scaling.expire(now)
            if self.watchdog.suspects:
                self.any_k.tiles.reconsider()
        self._is_tick = True
        self.flush()

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        """Take all actions that are due. This is the one place where edits are committed."""
        if self._is_closed:
            return
        self._flush_is_due = True
        self.ledger.expect(())  # what a graph did not want at once is no new job
        for act, victims in self._actions(time()):
            with self.contained(victims):
                act()
                self.edits.commit()
        self.edits.leave()
        self._flush_is_due = self._is_tick = False
        if self.any_k.has_news or self._to_fail or self.edits.is_pending or self.keeper.has_news:
            self._flush_soon()
        elif self.scheduler.validate:
            with self.contained():
                self.validate()

    def _actions(self, now: float) -> Iterator[Action]:
        """Yield all that is to be done now. Each action sees the edits of those before it."""
        yield self._fail_victims, []
        yield from self.any_k.shard_actions(now, is_tick=self._is_tick)
        if self.keeper.has_news:
            yield functools.partial(self.keeper.review, now, is_tick=False), []
        if self.backups.of or self.backups.losers:
            yield functools.partial(self.backups.settle, now), None
        if self.checkpoints.kept:
            yield self.checkpoints.settle, []
        if self.copies.to_drop:
            yield self.copies.drop, []
        yield from self.any_k.tile_actions(now)
        if self._is_tick and now >= self._next_search:
            began = time()
            if self.watchdog.suspects or self.backups.of:
                yield functools.partial(self.rescuer.review, now), None
            if self.keeper.groups:
                yield functools.partial(self.keeper.review, now, is_tick=True), []
            yield self.placement.retry, None
            yield self.checkpoints.review, []
            self._next_search = began + (time() - began) / _SEARCHING_SHARE

    def _fail_victims(self) -> None:
        while self._to_fail:
            self.edits.fail(*self._to_fail.pop())

    def validate(self) -> None:
        """Check the plugin's state. This runs after every event if the scheduler validates."""
        self.any_k.validate()
        self.backups.validate()
        assert all(self.scheduler.tasks[key].state in ACTIVE for key in self.live)
        assert all(ts.processing_on for ts in self.watchdog.timings)

    @contextlib.contextmanager
    def contained(self, victims: Collection[TaskState] | None = None) -> Iterator[None]:
        """Catch a fault of the plugin's own, so that it fails coded jobs and nothing else."""
        try:
            yield
        except Exception as cause:
            logger.exception("The dask-coded plugin failed")
            self.faults += 1
            error = CodedError(
                f"The scheduler plugin of dask-coded failed with {cause!r}. Please report it, with "
                "the scheduler's log. Setting `coded.plugin` to false runs products without it."
            )
            victims = self.any_k.decodes_under_way() if victims is None else victims
            if failures := [(ts, error) for ts in victims if ts.state in ACTIVE]:
                self._to_fail += failures
                self._flush_soon()


def _computed(details: Any) -> list[Any]:
    return [span for span in details.get("startstops", ()) if span["action"] == "compute"]
