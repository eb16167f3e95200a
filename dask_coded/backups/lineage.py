"""Track the tasks that concern a product or a protected job. No others are ever touched."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple, Protocol

from dask.typing import Key
from dask.utils import funcname

from dask_coded.backups.journal import Job
from dask_coded.backups.roles import Keep, Output, PlainTile, Role, Step
from dask_coded.compat import fusion
from dask_coded.compat.edits import GATE
from dask_coded.compat.state import TaskState, WorkerState


def role_of(ts: TaskState) -> Any:
    function = getattr(ts.run_spec, "func", None)
    return function if isinstance(function, Role) else None


def is_plain_tile(ts: TaskState) -> bool:
    return isinstance(role_of(ts), PlainTile)


def is_step(ts: TaskState) -> bool:
    return isinstance(role_of(ts), Step)


def followed_input(ts: TaskState) -> TaskState | None:
    """Return the input beside which a step runs, if it is such a step."""
    return first_input(ts) if is_step(ts) and role_of(ts).follows else None


def worker_of(ts: TaskState) -> WorkerState | None:
    """Return the worker that runs a task, or else one that holds its result."""
    return ts.processing_on or next(iter(ts.who_has or ()), None)


def first_input(ts: TaskState) -> TaskState | None:
    first = ts.run_spec.args[0]  # a key, or a task that checks what a key holds
    keys = getattr(first, "dependencies", None) or {getattr(first, "key", None)}
    return next((each for each in ts.dependencies if each.key in keys), None)


def is_restricted(ts: TaskState) -> bool:
    """Return whether the user has tied a task to workers or resources, with no exceptions."""
    restricted = ts.worker_restrictions or ts.host_restrictions or ts.resource_restrictions
    return bool(restricted) and not ts.loose_restrictions


def upstream(
    tasks: Iterable[TaskState], is_persisted: Callable[[TaskState], bool]
) -> tuple[list[TaskState], set[TaskState], set[TaskState]]:
    """Return the steps that lead to these tasks, and the shards and other inputs they read."""
    steps, shards, inputs = list(tasks), set(), set()
    count, seen = len(steps), set(steps)
    for ts in steps:
        for dependency in ts.dependencies - seen:
            seen.add(dependency)
            role = role_of(dependency)
            if is_persisted(dependency):
                shards.add(dependency)
            elif role and not isinstance(role, Output | Keep):
                steps.append(dependency)
            elif dependency.key != GATE:
                inputs.add(dependency)
    return steps[count:], shards, inputs


class Owner(NamedTuple):
    """The client that submitted a protected task, and the job that the task belongs to."""

    client: str
    job: Job
    runs_anywhere: bool = False  # even on a worker without this package: it never asked for us


class StoredChunks:
    """The sets of stored chunks that `stored.durability` and the backups both need to know."""

    def __init__(self) -> None:
        self.with_parity: set[TaskState] = set()  # only a rebuild may copy them
        self.being_copied: set[TaskState] = set()
        self.needed: set[TaskState] = set()  # by a backup, which waits for a copy
        self.awaited: set[TaskState] = set()  # by their first parity, on a frozen worker

    def forget(self, ts: TaskState) -> None:
        for tasks in vars(self).values():
            tasks.discard(ts)


class CodedTasks(Protocol):
    """What backups must know of the tasks of a `Code`, which have spares of their own."""

    def is_shard(self, ts: TaskState) -> bool:
        """Return whether this is a persisted shard, which only a rebuild may replace."""

    def is_product(self, ts: TaskState) -> bool:
        """Return whether this is one of the N products of a decode."""

    def is_decode(self, ts: TaskState) -> bool:
        """Return whether this task takes any K of N products."""

    def anchor(self, ts: TaskState) -> TaskState | None:
        """Return the persisted shard beside which this task runs, if there is one."""

    def awaits(self, ts: TaskState) -> bool:
        """Return whether this is a product for which no spare could stand in."""

    def inputs_of(self, ts: TaskState) -> set[TaskState]:
        """Return the inputs that a backup of this task needs. A decode's omit its products."""

    def add_decode(self, ts: TaskState, like: TaskState) -> None:
        """Take in the backup of a decode."""

    def result_moved(self, ts: TaskState) -> None:
        """Note that a backup has given this task's result to a better worker."""


class Lineage:
    """The related tasks: ours, those that consume their results, protected ones, and inputs."""

    def __init__(self) -> None:
        self.related: dict[Key, TaskState] = {}
        self.originals: dict[TaskState, TaskState] = {}  # of each backup
        self.owners: dict[Key, Owner] = {}
        self.stored = StoredChunks()
        self._consumers: set[Key] = set()
        self._shuffled: set[Key] = set()

    def __contains__(self, ts: TaskState) -> bool:
        return ts.key in self.related

    def extend(self, submitted: Collection[TaskState], owner: Owner | None = None) -> bool:
        """Add a graph's related tasks, and return whether it has any."""
        found = [ts for ts in submitted if ts.key in self._consumers or role_of(ts)]
        self._consumers.update(ts.key for ts in found)
        for ts in found:
            fresh = [each for each in ts.dependents if each.key not in self._consumers]
            self._consumers.update(each.key for each in fresh)
            found += fresh
        found += submitted if owner else ()
        self.adopt(found, owner)
        for ts in found:
            if fresh := [x for x in ts.dependencies if x.key not in self.related and x.key != GATE]:
                self.adopt(fresh, owner)
                found += fresh
        barriers = {x for ts in found for x in (ts, *ts.dependencies) if is_barrier(x)}
        for barrier in barriers:
            tasks = barrier, *barrier.dependencies, *barrier.dependents
            self._shuffled.update(ts.key for ts in tasks)
        return bool(found)

    def adopt(self, tasks: Collection[TaskState], owner: Owner | None = None) -> None:
        self.related.update((ts.key, ts) for ts in tasks)
        if owner:
            self.owners.update(dict.fromkeys((ts.key for ts in tasks), owner))

    def forget(self, ts: TaskState) -> None:
        self.related.pop(ts.key, None)
        self.originals.pop(ts, None)
        self.owners.pop(ts.key, None)
        self._consumers.discard(ts.key)
        self._shuffled.discard(ts.key)

    def original(self, ts: TaskState) -> TaskState:
        """Return the task that this one backs up, or the task itself if it is no backup."""
        return self.originals.get(ts, ts)

    def kind_of(self, ts: TaskState) -> Hashable:
        """Return a value that is equal for tasks that should take about as long as each other."""
        ts = self.original(ts)
        if role_of(ts) or (isinstance(ts.key, tuple) and len(ts.group) > 1):
            return ts.group.name, role_of(ts) is None  # a tile's transpose only shares its name
        return _functions_of(ts.run_spec)  # users may give each task a name of its own

    def has_state(self, ts: TaskState) -> bool:
        """Return whether a task has state outside itself: an actor's, or a shuffle's."""
        return ts.actor or ts.key in self._shuffled


def _functions_of(spec: Any) -> Hashable:
    if fusion.is_fused(spec):
        return tuple(map(_functions_of, spec.args[0].values()))
    function = getattr(spec, "func", None)
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__code__", None) or funcname(function)


def is_barrier(ts: TaskState) -> bool:
    return isinstance(ts.key, str) and ts.key.startswith("shuffle-barrier-")
