"""Bring back a lost chunk, and give one on a slow or frozen worker a second copy.

Either way a task of its own makes the chunk: from parity, or else from the chunk's source. If its
digest is the chunk's, its worker reports the result under the chunk's key.
"""

from __future__ import annotations

import functools
import itertools
import logging
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dask.task_spec import Task

from dask_coded.backups.journal import token_of
from dask_coded.backups.lineage import worker_of
from dask_coded.backups.workers.judging import FROZEN, SLOW
from dask_coded.coding.parity.stripes import Span
from dask_coded.compat import cluster
from dask_coded.compat.edits import ACTIVE, clients_of, sent_with
from dask_coded.compat.state import TaskState, WorkerState
from dask_coded.errors import TooFewShardsError
from dask_coded.stored.durability import tasks
from dask_coded.stored.durability.homes import Homes
from dask_coded.stored.durability.records import (
    SpanLocation,
    StoredChunk,
    StoredResult,
    StripeLayout,
)

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin

logger = logging.getLogger(__name__)

_TRIES = 2  # from parity, while the workers stay the same
_SECONDS_BETWEEN_HAND_OVERS = 0.5


@dataclass(eq=False)
class Rebuild:
    """The state of one chunk's rebuild, with the attempt that is under way."""

    task: TaskState | None = None
    workers: frozenset[WorkerState] = frozenset()  # that it needs; none if it reads the source
    handed_over: tuple[WorkerState, float] | None = None
    failures: int = 0
    source_error: str | None = None  # why the source is of no use
    has_warned: bool = False


class Rebuilding:
    def __init__(self, plugin: CodedPlugin, homes: Homes) -> None:
        self._plugin, self._homes = plugin, homes
        self._edits, self._watchdog = plugin.edits, plugin.watchdog
        self.of: dict[StoredChunk, Rebuild] = {}
        self.attempts: dict[object, StoredChunk] = {}  # by their tasks' keys
        self.changed: set[StoredChunk] = set()
        # The second copy of each chunk that has one, and when it was last of use.
        self.second_copies: dict[StoredChunk, tuple[WorkerState, float]] = {}
        self._coming = Counter[WorkerState]()
        self._numbers = itertools.count()

    def want(self, chunk: StoredChunk) -> None:
        """Ask for a copy, on a good worker, of a chunk that has parity."""
        if chunk not in self.of:
            self.of[chunk] = Rebuild()
            holder = worker_of(chunk.task) if chunk.task.who_has else None
            reason = self._watchdog.describe(holder) if holder else "it was lost"
            logger.info("Rebuilding the stored chunk %r, because %s.", chunk.task.key, reason)
            self.changed.add(chunk)
            self._plugin.lineage.stored.being_copied.add(chunk.task)

    def lose(self, chunk: StoredChunk) -> None:
        """Keep Dask from running a lost chunk's own task, and rebuild it."""
        self._edits.link(chunk.task, self._edits.gate())
        self.second_copies.pop(chunk, None)
        self.want(chunk)
        self.changed.add(chunk)

    def workers_changed(self) -> None:
        for rebuild in self.of.values():
            rebuild.failures = 0

    def review(self, chunk: StoredChunk, now: float) -> None:
        """Take the next step towards a copy of this chunk."""
        if (rebuild := self.of.get(chunk)) is None:
            return
        ts, attempt = chunk.task, rebuild.task
        if rebuild.handed_over and rebuild.handed_over[0] in (ts.who_has or ()):
            self._finish(chunk, rebuild.handed_over[0], now)
        elif attempt and (holder := self._holder_of_result(chunk, attempt)):
            self._hand_over(chunk, attempt, holder, now)
        elif attempt and attempt.state in ACTIVE and self._can_finish(rebuild, now):
            return
        else:
            if attempt:
                self._note_failure(chunk, rebuild, attempt)
            if ts.who_has and not rebuild.has_warned and self._has_recovered(chunk, attempt, now):
                self.cancel(chunk)
            else:
                self._begin(chunk, rebuild, now)

    def _has_recovered(self, chunk: StoredChunk, attempt: TaskState | None, now: float) -> bool:
        """Return whether an attempt has failed, and the chunk's own worker is good again."""
        return attempt is not None and self._watchdog.reach(chunk.task) < SLOW

    def _can_finish(self, rebuild: Rebuild, now: float) -> bool:
        workers = self._plugin.scheduler.workers
        is_gone = (workers.get(ws.address) is not ws for ws in rebuild.workers)
        is_stuck = (self._watchdog.phase(ws) is FROZEN for ws in rebuild.workers)
        target = rebuild.task and rebuild.task.processing_on
        is_away = target and self._homes.is_absent(target, now)
        return not (any(is_gone) or any(is_stuck) or is_away)

    def _holder_of_result(self, chunk: StoredChunk, attempt: TaskState) -> WorkerState | None:
        if not (attempt.who_has and _has_digest(attempt, chunk)):
            return None
        return next(filter(self._homes.can_work, attempt.who_has), None)

    def _note_failure(self, chunk: StoredChunk, rebuild: Rebuild, attempt: TaskState) -> None:
        is_wrong = attempt.who_has and not _has_digest(attempt, chunk)
        if rebuild.workers:
            rebuild.failures += bool(is_wrong) or attempt.state == "erred"
        elif attempt.state == "erred":
            error = attempt.exception_blame.exception_text
            rebuild.source_error = f"Its source has failed with {error}."
        elif is_wrong:
            rebuild.source_error = "Its source now gives other values."
        self._end_attempt(chunk, rebuild)

    def _begin(self, chunk: StoredChunk, rebuild: Rebuild, now: float) -> None:
        ts, source = chunk.task, chunk.source
        key = f"coded-rebuild-{token_of(ts.key)}", next(self._numbers)
        recipe, holders = self.recipe(chunk)
        if _is_complete(recipe) and rebuild.failures < _TRIES:
            if (ws := self._homes.next_home(chunk.group, self._coming, now)) is None:
                return
            if ws in (ts.who_has or ()):  # no better worker is to be had
                self.cancel(chunk)
                return
            spec = Task(key, functools.partial(tasks.rebuild, recipe))
            rebuild.task = self._edits.urgent_task(key, spec, (), ts, ws, rank=-1)
            rebuild.workers = frozenset({ws, *holders})
            self._coming[ws] += recipe.digest.size
        elif source and self._can_read(chunk, source) and not rebuild.source_error:
            rebuild.task = self._edits.new_task(key, source.run_spec, source.dependencies, like=ts)
            self._edits.restrict(rebuild.task, like=source)
            self._plugin.lineage.adopt([rebuild.task])
        else:
            self._give_up(chunk, rebuild, recipe)
            return
        self.attempts[key] = chunk
        self._edits.hold(rebuild.task)
        self._edits.start(rebuild.task)

    def _can_read(self, chunk: StoredChunk, source: TaskState) -> bool:
        """Return whether the source may run. For a chunk that is only late, it must be harmless."""
        ancestors, seen = [source], {source}
        for ts in ancestors:
            if ts.state == "forgotten" or ts.has_lost_dependencies or not ts.run_spec:
                return False
            ancestors += (fresh := {x for x in ts.dependencies if x.state == "released"} - seen)
            seen |= fresh
        # Dask too would compute a lost chunk again.
        return not chunk.task.who_has or self._plugin.repeats.can_remake(source)

    def _give_up(self, chunk: StoredChunk, rebuild: Rebuild, recipe: tasks.RebuildRecipe) -> None:
        """Fail a lost chunk, unless frozen workers have what it needs. Then say that jobs wait."""
        ts, would_do = chunk.task, _is_complete(self.recipe(chunk, with_frozen=True)[0])
        if ts.who_has and self._watchdog.reach(ts) < FROZEN:
            self.cancel(chunk)
        elif not ts.who_has and not (would_do and rebuild.failures < _TRIES):
            left, needed = min(((len(x.pieces), x.data) for x in recipe.segments), default=(0, 1))
            cause = rebuild.source_error or "Its source is gone."
            self._plugin.any_k.shards.beyond_repair += 1
            self._edits.fail(ts, TooFewShardsError(min(left, needed - 1), needed, cause))
            self.cancel(chunk)
        elif not rebuild.has_warned and not any(
            each.has_warned for other, each in self.of.items() if other.group is chunk.group
        ):
            rebuild.has_warned = True
            suspects = self._watchdog.suspects
            frozen = sorted(ws.address for ws in suspects if suspects[ws] is FROZEN)
            message = (
                f"A job is waiting for stored data on the workers {', '.join(frozen)}, which do "
                "not answer. That is more than it tolerates. Persist it with more `stragglers`."
            )
            for client in clients_of(ts):
                cluster.warn(self._plugin.scheduler, client, message)

    def _hand_over(
        self, chunk: StoredChunk, attempt: TaskState, ws: WorkerState, now: float
    ) -> None:
        ts, rebuild = chunk.task, self.of[chunk]
        last_ws, last = rebuild.handed_over or (None, 0.0)
        is_recent = ts.who_has and now < last + _SECONDS_BETWEEN_HAND_OVERS
        if last_ws is ws and (is_recent or ts.processing_on is ws):
            return
        rebuild.handed_over = ws, now
        self._edits.hand_over(attempt, ts, ws)
        if not ts.who_has:
            self._edits.make_data(ts)  # which opens the gate
            self._edits.run(ts)

    def _finish(self, chunk: StoredChunk, ws: WorkerState, now: float) -> None:
        layout = chunk.group.layout
        if layout and not self.of[chunk].workers:  # from its source, so parity may not match
            layout.is_invalid = True
        if chunk.home is not ws and chunk.home in chunk.task.who_has:
            self.second_copies[chunk] = ws, now
        self.cancel(chunk)

    def cancel(self, chunk: StoredChunk) -> None:
        """Stop rebuilding a chunk, and free what was made for that."""
        if rebuild := self.of.pop(chunk, None):
            self._end_attempt(chunk, rebuild)
            self._plugin.lineage.stored.being_copied.discard(chunk.task)
        if not self.of:
            self._coming.clear()

    def _end_attempt(self, chunk: StoredChunk, rebuild: Rebuild) -> None:
        if rebuild.task:
            del self.attempts[rebuild.task.key]
            self._edits.unhold(rebuild.task)
            self._edits.forgive(rebuild.task)
        if rebuild.handed_over:
            self._edits.end_hand_over(chunk.task)
        rebuild.task, rebuild.workers, rebuild.handed_over = None, frozenset(), None

    def drop_second_copies(self, now: float) -> None:
        """Drop the second copies of chunks whose homes have been healthy for a while."""
        for chunk, (ws, used) in list(self.second_copies.items()):
            home = chunk.home
            if home is None or home is ws or not {ws, home} <= (chunk.task.who_has or set()):
                del self.second_copies[chunk]
            elif self._watchdog.standing(home):
                self.second_copies[chunk] = ws, now
            elif now > used + 3 * self._watchdog.limits.silence:
                del self.second_copies[chunk]
                self._plugin.copies.keep_only(chunk.task, {home})

    def recipe(
        self, chunk: StoredChunk, with_frozen: bool = False
    ) -> tuple[tasks.RebuildRecipe, set[WorkerState]]:
        """Return how to rebuild a chunk from the pieces that can be read, and their workers."""
        layout, holders = chunk.group.layout, set[WorkerState]()
        assert layout is not None
        assert chunk.digest is not None
        segments = [
            self._segment(layout, place, holders, with_frozen)
            for place in layout.places.get(chunk, ())
        ]
        return tasks.RebuildRecipe(chunk.task.key, chunk.digest, segments), holders

    def _segment(
        self, layout: StripeLayout, place: SpanLocation, used: set[WorkerState], with_frozen: bool
    ) -> tasks.Segment:
        stripe, own, offset, span = place
        end = offset + span.stop - span.start
        start, stop = offset - offset % stripe.strip, end + -end % stripe.strip
        ranges = [list(piece.cut(start, stop)) for piece in stripe.data]
        ranges += [[Span(block, start, stop)] for block in layout.blocks[stripe]]
        pieces, phases = {}, {}
        for slot, spans in enumerate(ranges):
            holders: list[Any] = [self.best_holder(span.chunk) for span in spans]
            phases[slot] = max(map(self._watchdog.phase, holders), default=0)
            if slot != own and None not in holders and (with_frozen or phases[slot] is not FROZEN):
                pieces[slot] = [
                    tasks.Read(ws.address, stored.task.key, first, last, checksum_of(stored))
                    for ws, (stored, first, last) in zip(holders, spans)
                ]
                used.update(holders)
        best = {slot: pieces[slot] for slot in sorted(pieces, key=lambda n: phases[n] >= SLOW)}
        shape = len(stripe.data), len(stripe.parity)
        within = slice(offset - start, end - start)
        return tasks.Segment(best, *shape, own, stripe.strip, stop - start, within)

    def best_holder(self, stored: StoredResult) -> WorkerState | None:
        """Return the worker from which a result is best read: its home, unless that is worse."""
        ready = (ws for ws in stored.task.who_has or () if ws in self._plugin.attachments.ready)
        standing = self._watchdog.standing
        return min(ready, key=lambda ws: (standing(ws), ws is not stored.home), default=None)


def checksum_of(stored: StoredResult) -> int | None:
    """Return a chunk's checksum. A block has none here, since it carries its own."""
    return stored.digest.checksum if isinstance(stored, StoredChunk) and stored.digest else None


def _has_digest(attempt: TaskState, chunk: StoredChunk) -> bool:
    return chunk.digest is not None and chunk.digest.matches(sent_with(attempt)[0])


def _is_complete(recipe: tasks.RebuildRecipe) -> bool:
    return bool(recipe.segments) and all(len(x.pieces) >= x.data for x in recipe.segments)
