"""Which tasks have to do with a coded product. No others are ever touched."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from dask.typing import Key
from distributed.scheduler import TaskState

from dask_coded.scheduling.roles import Decode, Role


def role_of(ts: TaskState) -> Any:
    function = getattr(ts.run_spec, "func", None)
    return function if isinstance(function, Role) else None


def first_input(ts: TaskState) -> TaskState | None:
    first = ts.run_spec.args[0]  # a key, or a task that checks what a key holds
    keys = getattr(first, "dependencies", None) or {getattr(first, "key", None)}
    return next((each for each in ts.dependencies if each.key in keys), None)


def upstream(
    tasks: Iterable[TaskState], is_stored: Callable[[TaskState], bool]
) -> tuple[list[TaskState], set[TaskState], set[TaskState]]:
    """The steps that lead to these tasks, and the stored shards and other tasks that they read."""
    steps, stored, sources = list(tasks), set(), set()
    count, seen = len(steps), set(steps)
    for ts in steps:
        for dependency in ts.dependencies - seen:
            seen.add(dependency)
            role = role_of(dependency)
            if is_stored(dependency):
                stored.add(dependency)
            elif role and not isinstance(role, Decode):
                steps.append(dependency)
            else:
                sources.add(dependency)
    return steps[count:], stored, sources


class Lineage:
    """Our tasks, those that consume their results, and all that any of these need."""

    def __init__(self) -> None:
        self.related: dict[Key, TaskState] = {}
        self._consumers: set[Key] = set()

    def extend(self, submitted: Iterable[TaskState]) -> bool:
        """Take in a graph, and say whether any of it is related."""
        found = [ts for ts in submitted if ts.key in self._consumers or role_of(ts)]
        self._consumers.update(ts.key for ts in found)
        for ts in found:
            fresh = [each for each in ts.dependents if each.key not in self._consumers]
            self._consumers.update(each.key for each in fresh)
            found += fresh
        self.related.update((ts.key, ts) for ts in found)
        for ts in found:
            fresh = [each for each in ts.dependencies if each.key not in self.related]
            self.related.update((each.key, each) for each in fresh)
            found += fresh
        return bool(found)

    def adopt(self, tasks: Iterable[TaskState]) -> None:
        """Take in tasks that the plugin made itself."""
        self.related.update((ts.key, ts) for ts in tasks)

    def forget(self, key: Key) -> None:
        self.related.pop(key, None)
        self._consumers.discard(key)
