"""Persisted shards are data. Seal them off from their source, and keep them in their seats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from dask.typing import Key
from distributed.scheduler import TaskState, WorkerState

from dask_coded.scheduling import adapter
from dask_coded.scheduling.adapter import Adapter
from dask_coded.scheduling.lineage import first_input, role_of, upstream
from dask_coded.scheduling.roles import Storage
from dask_coded.scheduling.seating import Hosts, Seating
from dask_coded.scheduling.suspicion import Standing
from dask_coded.scheduling.watchdog import Watchdog

_SECONDS_BETWEEN_REQUESTS = 1.0


@dataclass(eq=False)
class Group:
    """The shards of one chunk."""

    storage: Storage
    members: dict[int, TaskState] = field(default_factory=dict)
    persisted: bool = False
    sealed: bool = False
    parents: list[TaskState] = field(default_factory=list)  # held until it is sealed
    warned_at: int | None = None  # the tolerance that its owner was last told of


class Store:
    def __init__(self, edits: Adapter, watchdog: Watchdog) -> None:
        self._edits, self._watchdog = edits, watchdog
        self._groups: dict[Key, Group] = {}  # by each member's key
        self._layouts: dict[Hashable, tuple[Seating, set[Group]]] = {}
        self._unsealed: set[Group] = set()
        self._changed: set[Group] = set()
        self.unsettled: set[Hashable] = set()  # layouts whose shards may be out of their seats
        self._requested: dict[TaskState, float] = {}
        self.lost: list[TaskState] = []  # sealed shards that wait to be rebuilt

    @property
    def has_news(self) -> bool:
        return bool(self._changed or self.lost)

    def group_of(self, ts: TaskState) -> Group | None:
        return self._groups.get(ts.key)

    def is_stored(self, ts: TaskState) -> bool:
        return (group := self.group_of(ts)) is not None and group.persisted

    def anchor(self, ts: TaskState) -> TaskState | None:
        """The shard that decides where this task runs, if one does."""
        found = None
        while (role := role_of(ts)) and role.follows and (source := first_input(ts)):
            ts = source
            found = ts if self.group_of(ts) else found
            if self.is_stored(ts) and ts.who_has:
                break
        return found

    def home(self, shard: TaskState) -> WorkerState | None:
        """Where it is, or else where it will be made."""
        seating, _ = self._layouts[self._groups[shard.key].storage.layout]
        slot = shard.key[-1]
        if shard.who_has:
            seat = seating.seats.get(slot)
            return min(
                shard.who_has, key=lambda ws: (self._watchdog.standing(ws), ws.address != seat)
            )
        seating.fill([slot], self._hosts())
        return self._edits.scheduler.workers.get(seating.seats.get(slot))

    def add(self, shards: Iterable[TaskState]) -> None:
        """Take in the shards of a graph that is being submitted."""
        fresh: dict[Any, Group] = {}
        for ts in shards:
            if ts.key not in self._groups:
                self._groups[ts.key] = group = self._group_for(ts, fresh)
                group.members[ts.key[-1]] = ts
            group = self._groups[ts.key]
            if not group.persisted and adapter.clients_of(ts):
                group.persisted = True
                self._unsealed.add(group)
                self._changed.add(group)
        for group in sorted(fresh.values(), key=lambda each: len(each.storage.ancestors)):
            self._seat(group)
        for group in self._changed:
            if not group.sealed and not group.parents:
                group.parents = self._stored_ancestors(group)
                for parent in group.parents:
                    self._edits.hold(parent)

    def _group_for(self, ts: TaskState, fresh: dict[Any, Group]) -> Group:
        chunk, storage = ts.key[:-1], role_of(ts).storage
        if chunk not in fresh:
            known = (self._groups.get((*chunk, slot)) for slot in range(storage.shards))
            fresh[chunk] = next(filter(None, known), Group(storage))
        return fresh[chunk]

    def _stored_ancestors(self, group: Group) -> list[TaskState]:
        """All their siblings too, without which a lost one could not be rebuilt."""
        _, stored, _ = upstream(group.members.values(), self.is_stored)
        groups = {self._groups[ts.key] for ts in stored}
        return [ts for each in groups for ts in each.members.values()]

    def _seat(self, group: Group) -> None:
        storage, hosts = group.storage, self._hosts()
        if storage.layout not in self._layouts:
            older = [self._layouts[each][0] for each in storage.ancestors if each in self._layouts]
            known = set(older[0].known if older else hosts)
            self._layouts[storage.layout] = Seating(storage.band * storage.shards, known), set()
        seating, groups = self._layouts[storage.layout]
        groups.add(group)
        for slot, ts in group.members.items():
            if slot not in seating.seats and (anchor := self.anchor(ts)) and anchor.who_has:
                seating.seats[slot] = min(ws.address for ws in anchor.who_has)
        seating.fill([slot for slot in range(storage.shards) if slot not in seating.seats], hosts)

    def _hosts(self) -> Hosts:
        return {ws.address: ws.host for ws in self._edits.running}

    def transition(self, ts: TaskState, start: str, finish: str) -> None:
        group = self._groups[ts.key]
        if finish == "forgotten":
            self._remove(ts, group)
        elif not group.sealed:
            if group.persisted and finish in ("memory", "released", "erred"):
                self._changed.add(group)
        elif finish == "memory":
            self.unsettled.add(group.storage.layout)
        elif finish == "released" and not (ts.who_wants or ts.waiters):
            self._edits.strand(ts)
        elif finish == "released" and start in ("memory", "erred"):
            self._lose(ts)

    def _lose(self, ts: TaskState) -> None:
        self._edits.link(ts, self._edits.gate())
        self.lost.append(ts)

    def _remove(self, ts: TaskState, group: Group) -> None:
        del self._groups[ts.key], group.members[ts.key[-1]]
        self._requested.pop(ts, None)
        if not group.members:
            self._stop_sealing(group)
            _, groups = self._layouts[group.storage.layout]
            groups.remove(group)
            if not groups:
                del self._layouts[group.storage.layout]
                self.unsettled.discard(group.storage.layout)

    def workers_changed(self) -> None:
        self._changed |= self._unsealed
        self.unsettled.update(self._layouts)

    def seal(self) -> None:
        changed, self._changed = self._changed, set()
        for group in changed & self._unsealed:
            members = group.members
            present = {slot: ts for slot, ts in members.items() if ts.who_has}
            absent = [ts for ts in members.values() if not ts.who_has]
            if not any(map(adapter.clients_of, members.values())):
                group.persisted = False
                self._stop_sealing(group)
            elif not all(map(self._is_stuck, absent)):
                continue
            elif len({adapter.sent_with(ts)[0] for ts in present.values()}) > 1:
                # A source that gave different values the second time. Start again from one reading.
                for ts in present.values():
                    self._edits.send_to(ts, "released")
            elif not absent or group.storage.quorum.accepts(present):
                self._seal(group, absent)

    def _is_stuck(self, ts: TaskState) -> bool:
        anchor = self.anchor(ts)
        home = self.home(anchor) if anchor and anchor.who_has else None
        return home is not None and self._watchdog.standing(home) == Standing.SILENT

    def _seal(self, group: Group, absent: list[TaskState]) -> None:
        group.sealed = True
        for ts in group.members.values():
            self._edits.make_data(ts)
        for ts in absent:
            self._lose(ts)
            self._edits.send_to(ts, "waiting")
        self._stop_sealing(group)
        self.unsettled.add(group.storage.layout)

    def _stop_sealing(self, group: Group) -> None:
        self._unsealed.discard(group)
        while group.parents:
            self._edits.unhold(group.parents.pop())

    def move(self, now: float) -> None:
        """Bring sealed shards to their seats: copy first, and drop the old copy afterwards."""
        everyone = {ws.address for ws in self._edits.workers}
        # A slow worker is still a better seat than one that holds a shard already.
        hosts = {
            ws.address: ws.host
            for ws in (self._edits.workers if self.unsettled else ())
            if self._edits.is_willing(ws) and self._watchdog.standing(ws) < Standing.SILENT
        }
        for layout in list(self.unsettled):
            seating, groups = self._layouts[layout]
            sealed = [group for group in groups if group.sealed]
            if sealed:
                seating.fill(
                    [s for s, seat in seating.seats.items() if seat not in everyone], hosts
                )
                seating.welcome(hosts, sealed[0].storage.quorum.can_lose)
            shards = [ts for group in sealed for ts in group.members.values() if ts.who_has]
            if not self._carry(shards, seating, hosts, now):
                self.unsettled.discard(layout)
                self._warn_of_weakness(sealed)

    def _carry(self, shards: list[TaskState], seating: Seating, hosts: Hosts, now: float) -> bool:
        """Say whether any is still on its way."""
        wanted, busy = defaultdict(list), False
        for ts in shards:
            seat = self._edits.scheduler.workers.get(seating.seats.get(ts.key[-1]))
            if seat is None or seat.address not in hosts or ts.who_has == {seat}:
                self._requested.pop(ts, None)
            elif seat in ts.who_has:
                busy = True
                for ws in ts.who_has - {seat} - {each.processing_on for each in ts.waiters or ()}:
                    self._edits.drop(ts, ws)
            elif adapter.is_restricted_by_user(ts):
                continue
            elif any(ws.address in hosts for ws in ts.who_has):
                busy = True
                if now - self._requested.get(ts, 0.0) > _SECONDS_BETWEEN_REQUESTS:
                    self._requested[ts] = now
                    wanted[seat].append(ts)
        for seat, tasks in wanted.items():
            self._edits.copy_to(seat, tasks)
        return busy

    def _warn_of_weakness(self, groups: list[Group]) -> None:
        tolerances: dict[Any, int] = {}
        messages = set()
        for group in groups:
            storage, members = group.storage, group.members
            if len(members) < storage.shards or not all(ts.who_has for ts in members.values()):
                continue
            homes = {slot: min(ws.address for ws in ts.who_has) for slot, ts in members.items()}
            drift = max(adapter.sent_with(ts)[1] for ts in members.values())
            pattern = storage.quorum, frozenset(homes.items()), drift
            if pattern not in tolerances:
                tolerances[pattern] = max(0, storage.quorum.can_lose(homes, drift))
            kept = min(tolerances[pattern], storage.stragglers)
            if kept not in (storage.stragglers, group.warned_at):
                message = (
                    f"A CodedArray on {len(set(homes.values()))} workers can now lose {kept} of "
                    f"them, not {storage.stragglers}. Add workers, or persist its `repair()`."
                )
                messages |= {(client, message) for client in adapter.clients_of(members[0])}
            group.warned_at = kept
        for client, message in messages:
            self._edits.warn(client, message)
