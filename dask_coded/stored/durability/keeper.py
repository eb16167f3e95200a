"""The scheduler's side of stored data. Its hooks record changes, and `review` acts on them."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dask.typing import Key

from dask_coded.backups.journal import token_of
from dask_coded.backups.lineage import first_input, role_of
from dask_coded.backups.restrictions import Restriction
from dask_coded.backups.roles import Keep, is_stored_chunk
from dask_coded.backups.workers.judging import FROZEN, SLOW
from dask_coded.coding.parity import stripes
from dask_coded.coding.quorum import Tolerance
from dask_coded.compat import cluster
from dask_coded.compat.edits import ACTIVE, clients_of
from dask_coded.compat.state import TaskState, WorkerState
from dask_coded.stored.durability import striping, tasks
from dask_coded.stored.durability.homes import Homes
from dask_coded.stored.durability.rebuilding import Rebuilding
from dask_coded.stored.durability.records import Group, StoredChunk, StripeLayout
from dask_coded.stored.durability.striping import Striping

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin

_TRIES = 4  # at a layout, while the workers stay the same


class Keeper:
    def __init__(self, plugin: CodedPlugin) -> None:
        self._plugin, self._scheduler = plugin, plugin.scheduler
        self._edits, self._watchdog = plugin.edits, plugin.watchdog
        self._known = plugin.lineage.stored  # what backups need to know
        self.homes, self.striping = Homes(plugin), Striping(plugin)
        self.rebuilding = Rebuilding(plugin, self.homes)
        self.groups: set[Group] = set()
        self.chunks: dict[Key, StoredChunk] = {}
        self.withheld: set[Key] = set()  # no client hears yet that these are done
        self._unannounced = Counter[str | None]()  # groups, by batch
        self._due: set[Group] = set()  # for a review at once
        self._unsettled: set[Group] = set()  # for one at each tick
        self._abandoned: set[WorkerState] = set()
        self._numbers = itertools.count()

    @property
    def has_news(self) -> bool:
        return bool(self._due or self.rebuilding.changed)

    @property
    def is_busy(self) -> bool:
        return bool(self._unsettled or self.rebuilding.of or self.rebuilding.second_copies)

    # What the plugin tells

    def add(self, submitted: Collection[TaskState], now: float) -> None:
        """Take in a graph: the chunks that it persists, and the stored data that it reads."""
        fresh, read = defaultdict[Any, list[TaskState]](list), set[Group]()
        for ts in submitted:
            if chunk := self.chunks.get(ts.key):
                read.add(chunk.group)
            elif _is_to_be_kept(ts):
                fresh[role_of(ts).batch, Restriction.of(ts)].append(ts)
        outputs = [ts for ts in submitted if ts.who_wants and not ts.who_has] if read else []
        for group in read:
            group.jobs = [*filter(self._is_under_way, group.jobs), outputs]
        is_growing = not self._scheduler.running or now < self._plugin.scaling.adaptive_until
        for (_, restriction), batch in fresh.items():
            patience = self._watchdog.limits.grace if is_growing else 0.0
            group = self._open(Group(role_of(batch[0]), restriction, now + patience))
            for ts in batch:
                self.chunks[ts.key] = chunk = StoredChunk(ts, group)
                group.chunks.add(chunk)
                if not ts.who_has:
                    group.unmade.add(chunk)
                self.withheld.add(ts.key)
                self._edits.hold(ts)
                self._edits.insist(ts)

    def transition(self, key: Key, start: str, finish: str) -> None:
        """Follow a task, if it is a chunk, a block of parity or an attempt at a rebuild."""
        if chunk := self.chunks.get(key):
            self._follow(chunk, start, finish)
        elif key in self.striping.blocks:
            if group := self.striping.transition(key, start, finish):
                self._due.add(group)
        elif key in self.rebuilding.attempts and finish not in ACTIVE:
            self.rebuilding.changed.add(self.rebuilding.attempts[key])

    def _follow(self, chunk: StoredChunk, start: str, finish: str) -> None:
        group, ts = chunk.group, chunk.task
        if finish == "memory":
            group.unmade.discard(chunk)
            if chunk.digest:
                self.rebuilding.changed.add(chunk)
        elif finish in ("erred", "forgotten") or not ts.who_wants:
            self._remove(chunk)
        elif finish == "released":
            group.unmade.add(chunk)
            if chunk.digest:
                self.rebuilding.lose(chunk)
            if start == "memory" and group.next_layout:
                group.next_layout.is_invalid = True
                self._due.add(group)
        if not group.unmade:
            self._due.add(group)

    def released(self, keys: Iterable[Key]) -> None:
        """Note that a client has let these keys go."""
        self._due.update(self.chunks[key].group for key in keys if key in self.chunks)
        self._due.update(group for group in self._unsettled if group.jobs)

    def workers_changed(self) -> None:
        self._unsettled |= self.groups
        self.rebuilding.workers_changed()
        for group in self.groups:
            group.failures = 0

    # What the plugin asks

    def workers_for(self, ts: TaskState, now: float) -> set[WorkerState] | None:
        """Return where a chunk's task may run. None leaves that to the usual rules."""
        chunk = self.chunks.get(ts.key)
        if chunk is None or ts in self._plugin.placement.pins:
            return None
        if chunk.digest:
            rebuild = self.rebuilding.of.get(chunk)
            home = rebuild.handed_over[0] if rebuild and rebuild.handed_over else None
        else:
            home = None if ts.processing_on else self.homes.first_home(chunk, now)
        return {home} & self._scheduler.running

    def recipe_for(self, ts: TaskState) -> tasks.RebuildRecipe | None:
        """Return how to rebuild a task's input, if the task is to store a stored chunk again."""
        source = first_input(ts) if isinstance(role_of(ts), Keep) else None
        chunk = self.chunks.get(source.key) if source else None
        return self.rebuilding.recipe(chunk)[0] if chunk and chunk.digest else None

    def defends(self, key: Key, ws: WorkerState, now: float) -> bool:
        """Return whether this copy must stay. Then the others go, which frees as much memory."""
        stored = self.chunks.get(key) or self.striping.blocks.get(key, (None,))[0]
        if stored is None or not self.homes.settle(stored, now):
            return False
        second, _ = self.rebuilding.second_copies.get(stored, (None, 0.0))  # type: ignore[call-overload]
        if ws in (stored.home, second):
            self._plugin.copies.keep_only(stored.task, {stored.home, second})
        return ws in (stored.home, second)

    def is_vacating(self, ws: WorkerState, now: float) -> bool:
        """Return whether a worker that is to retire must stay until data is safe without it.

        Its chunks may move beside others of their stripe, and then need new parity too.
        """
        if self._watchdog.away(ws, now) > self._watchdog.limits.grace:
            return False
        for group in self.groups:
            layout = group.layout
            if layout is None or ws not in layout.workers or group.failures >= _TRIES:
                continue
            eligible = self.homes.eligible_workers(group, now)
            is_home = any(each.home is ws for each in (*group.chunks, *group.blocks()))
            if eligible and (is_home or not _is_the_best(layout, group, eligible)):
                return True
        return False

    def workers_needed(self) -> int:
        """Return how many workers an adaptive cluster must keep, for every group's tolerance."""
        return max((max(group.role.tolerance) + 1 for group in self.groups), default=0)

    # Acting

    def review(self, now: float, *, is_tick: bool) -> None:
        """Take the next steps for what has changed, and at a tick for all that is unsettled."""
        rebuilding = self.rebuilding
        if is_tick:
            self._notice_long_absences(now)
            self._copy_what_jobs_need()
            rebuilding.drop_second_copies(now)
            rebuilding.changed.update(rebuilding.of)
            self._due |= self._unsettled
        while rebuilding.changed:
            rebuilding.review(rebuilding.changed.pop(), now)
        loads = Counter({ws: ws.nbytes for ws in self._scheduler.workers.values() if self._due})
        while self._due:
            group = self._due.pop()
            if group in self.groups and not self._review(group, loads, now):
                self._unsettled.add(group)
            else:
                self._unsettled.discard(group)

    def _notice_long_absences(self, now: float) -> None:
        """Notice workers that have been frozen for too long. No change of phase shows that."""
        abandoned = {ws for ws in self._watchdog.suspects if self.homes.is_abandoned(ws, now)}
        if abandoned - self._abandoned:
            self.workers_changed()
        self._abandoned = abandoned

    def _copy_what_jobs_need(self) -> None:
        """Copy needed chunks off workers that are frozen, or that get little processor time.

        One that merely has long tasks can still send them.
        """
        watchdog, needed = self._watchdog, self._known.needed
        for ws, phase in watchdog.suspects.items():
            if phase is FROZEN or (phase is SLOW and not watchdog.is_doubtful(ws)):
                for ts in self._known.with_parity.intersection(ws.has_what):
                    is_needed = ts.waiters or ts in needed or ts in self._plugin.gathers.wanted
                    if is_needed and watchdog.reach(ts) is phase:
                        self.rebuilding.want(self.chunks[ts.key])
        needed.clear()

    def _review(self, group: Group, loads: Counter[WorkerState], now: float) -> bool:
        """Take a group's next step. Return whether it is at rest until something changes."""
        owned = {chunk for chunk in group.chunks if clients_of(chunk.task)}
        is_read = len(owned) < len(group.chunks) and any(map(self._is_under_way, group.jobs))
        wanted = set(group.chunks) if is_read else owned
        if not wanted:
            self._close(group)
            return True
        if group.layout is None and group.next_layout is None:
            for chunk in group.chunks - wanted:
                self._remove(chunk)
        has_homes = self._find_homes(group, wanted, now)
        if group.next_layout:
            self._review_next_layout(group, group.next_layout, now)
        is_done = has_homes and not group.next_layout and self._stripe(group, wanted, loads, now)
        if group.layout or group.failures >= _TRIES:
            self._announce(group)
        return is_done and group.is_announced and not is_read

    def _find_homes(self, group: Group, wanted: set[StoredChunk], now: float) -> bool:
        """Look after the chunks that have no home. Return whether all can be read at theirs."""
        homeless = [chunk for chunk in wanted if not self.homes.settle(chunk, now)]
        self._known.awaited.difference_update(chunk.task for chunk in group.chunks)
        leaving = []
        for chunk in (each for each in homeless if each.task.who_has):
            if self._watchdog.reach(chunk.task) < FROZEN:
                leaving.append(chunk)
            elif chunk.digest:
                self.rebuilding.want(chunk)
            else:  # only a backup can help
                self._known.awaited.add(chunk.task)
        self.homes.evacuate(leaving, now)
        return not homeless

    def _review_next_layout(self, group: Group, layout: StripeLayout, now: float) -> None:
        makers = {stripe.parity[0] for stripe in layout.blocks}
        workers = makers | {block.home for block in layout.unmade}
        # Former homes count too, since the makers still read from those.
        has_stalled = layout.unmade and (
            any(self.homes.is_absent(ws, now) for ws in workers)
            or any(self._is_out_of_reach(ws, now) for ws in layout.workers)
        )
        if layout.is_invalid or has_stalled:
            group.failures += layout.is_invalid
            self.striping.drop(layout)
            group.next_layout = None
        elif not layout.unmade:
            self.striping.drop(group.layout)
            group.layout, group.next_layout, group.failures = layout, None, 0
            for chunk in group.chunks - layout.digests.keys():
                self._remove(chunk)
            for chunk in group.chunks:
                self._secure(chunk, layout)

    def _is_out_of_reach(self, ws: WorkerState, now: float) -> bool:
        is_gone = self._scheduler.workers.get(ws.address) is not ws
        return is_gone or (self._watchdog.phase(ws) is FROZEN and self.homes.is_absent(ws, now))

    def _stripe(
        self, group: Group, wanted: set[StoredChunk], loads: Counter[Any], now: float
    ) -> bool:
        """Begin a new layout if that would be better. Return whether there is nothing to do."""
        eligible, layout = self.homes.eligible_workers(group, now), group.layout
        goal = stripes.attainable(eligible, group.role.tolerance)
        if layout and self._is_whole(layout, wanted, now) and _is_the_best(layout, group, eligible):
            self._warn(group, striping.tolerance_of(layout), eligible)
            return True
        if group.failures >= _TRIES:
            self._warn(group, Tolerance(0, 0), eligible)
            return True
        is_ready = all(map(self.homes.can_work, eligible)) and all(
            self._watchdog.phase(ws) < FROZEN for ws in {chunk.home for chunk in wanted}
        )
        is_early = not layout and self.homes.awaits_workers(group, eligible, now)
        if is_early or not (eligible and is_ready):
            return False
        for band in [] if layout else striping.bands(wanted, max(goal))[1:]:
            self._split_off(group, band)
            wanted -= band
        group.next_layout = self.striping.begin(group, wanted, eligible, loads)
        if not group.next_layout.unmade:
            self._due.add(group)
        return False

    def _is_whole(self, layout: StripeLayout, wanted: set[StoredChunk], now: float) -> bool:
        if layout.is_invalid or layout.digests.keys() != wanted:
            return False
        return all(self.homes.settle(block, now) for block in layout.all_blocks())

    def _split_off(self, group: Group, chunks: set[StoredChunk]) -> None:
        band = self._open(replace(group, chunks=chunks, unmade=set(), jobs=list(group.jobs)))
        group.chunks -= chunks
        for chunk in chunks:
            chunk.group = band

    def _secure(self, chunk: StoredChunk, layout: StripeLayout) -> None:
        """Cut a chunk that has parity off from its inputs. Only a rebuild may replace it now."""
        ts = chunk.task
        if chunk.digest is None:
            chunk.digest = layout.digests[chunk]
            self._known.with_parity.add(ts)
            if not ts.has_lost_dependencies:
                key = f"coded-source-{token_of(ts.key)}", next(self._numbers)
                chunk.source = self._edits.new_task(key, ts.run_spec, ts.dependencies, like=ts)
                self._edits.restrict(chunk.source, like=ts)
                self._edits.hold(chunk.source)
            self._edits.make_data(ts)

    def _announce(self, group: Group) -> None:
        """Tell clients that the chunks are done, once those that they were appended to are."""
        if group.is_announced or (group.role.after and self._unannounced[group.role.after]):
            return
        group.is_announced = True
        self._unannounced -= Counter([group.role.batch])
        for chunk in group.chunks:
            self._report(chunk.task)

    def _report(self, ts: TaskState) -> None:
        if ts.key in self.withheld:
            self.withheld.remove(ts.key)
            if ts.who_has:
                cluster.announce(self._scheduler, ts)

    def _warn(self, group: Group, kept: Tolerance, eligible: Collection[WorkerState]) -> None:
        """Warn the owners, once, that the group tolerates less than they asked for."""
        asked = group.role.tolerance
        kept = Tolerance(*map(min, kept, asked))
        if kept not in (asked, group.told):
            if group.failures >= _TRIES:
                message = "The parity of stored data could not be made. See the workers' logs."
            elif kept.workers < asked.workers:
                message = (
                    f"Stored data on {len(eligible)} workers can now lose {kept.workers} of them, "
                    f"not {asked.workers}. Add workers, and the tolerance returns by itself."
                )
            else:
                message = (
                    f"Stored data on {len({ws.host for ws in eligible})} hosts can now lose "
                    f"{kept.hosts} of them, not {asked.hosts}. Add workers on other hosts."
                )
            for client in {each for chunk in group.chunks for each in clients_of(chunk.task)}:
                cluster.warn(self._scheduler, client, message)
        group.told = kept

    def _is_under_way(self, outputs: list[TaskState]) -> bool:
        while outputs and outputs[-1].state not in ACTIVE and outputs[-1].key not in self.withheld:
            outputs.pop()
        return bool(outputs)

    def _open(self, group: Group) -> Group:
        self.groups.add(group)
        self._unannounced[group.role.batch] += 1
        self._due.add(group)
        return group

    def _close(self, group: Group) -> None:
        for chunk in list(group.chunks):
            self._remove(chunk)
        self.striping.drop(group.layout)
        self.striping.drop(group.next_layout)
        self.groups.remove(group)
        if not group.is_announced:
            self._unannounced -= Counter([group.role.batch])
        self._due.update(each for each in self._unsettled if each.jobs)

    def _remove(self, chunk: StoredChunk) -> None:
        """Hand a chunk back to Dask, as the ordinary task that it was."""
        ts, source, group = chunk.task, chunk.source, chunk.group
        del self.chunks[ts.key]
        group.chunks.remove(chunk)
        group.unmade.discard(chunk)
        self._due.add(group)
        self.rebuilding.cancel(chunk)
        self.rebuilding.second_copies.pop(chunk, None)
        self.homes.forget(chunk)
        self._known.forget(ts)
        self._report(ts)
        if chunk.digest and ts.state != "forgotten":
            self._edits.restore_inputs(ts, like=source)
        if source:
            self._edits.unhold(source)
        self._edits.unhold(ts)

    def close(self) -> None:
        """Free all parity, and leave the chunks as plain persisted results."""
        for group in list(self.groups):
            self._close(group)


def _is_the_best(layout: StripeLayout, group: Group, eligible: Collection[WorkerState]) -> bool:
    """Return whether a layout gives as much of the group's tolerance as these workers can."""
    kept, goal = striping.tolerance_of(layout), stripes.attainable(eligible, group.role.tolerance)
    return kept.workers >= goal.workers and kept.hosts >= goal.hosts


def _is_to_be_kept(ts: TaskState) -> bool:
    is_wanted = ts.state not in ("erred", "forgotten") and bool(clients_of(ts))
    return is_stored_chunk(role_of(ts)) and is_wanted
