"""Name the tasks of a graph, and collect them into one layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import dask
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from dask_coded import settings
from dask_coded.backups.protection import follow_clients
from dask_coded.backups.roles import Role, RoleTask
from dask_coded.errors import CodedValueError
from dask_coded.matmul.cloning import cloneable
from dask_coded.operands.lazy import identity_of, source_of

Index = tuple[int, ...]


class Builder:
    """A collector of tasks named ``coded-<kind>-<token>``. The token hashes ``identity``."""

    def __init__(self, *identity: Any) -> None:
        if dask.config.get("array.query-planning", None):
            raise CodedValueError(
                "dask-coded builds task graphs, which Dask's array query planning cannot hold. "
                "Unset `array.query-planning` before importing dask.array."
            )
        settings.check_names()
        follow_clients()
        self._token = tokenize(*map(identity_of, identity))
        self._tasks: dict[Any, Task] = {}

    def name(self, kind: str) -> str:
        return f"coded-{kind}-{self._token}"

    def has(self, kind: str, index: Index) -> TaskRef | None:
        key = (self.name(kind), *index)
        return TaskRef(key) if key in self._tasks else None

    def add(self, kind: str, index: Index, function: Callable[..., Any], *args: Any) -> TaskRef:
        key = (self.name(kind), *index)
        if key not in self._tasks:
            task_type = RoleTask if isinstance(function, Role) else Task
            self._tasks[key] = task_type(key, function, *args)
        return TaskRef(key)

    def graph(self, kind: str, inputs: Sequence[Any]) -> HighLevelGraph:
        lazy = [source_of(each) for each in inputs if dask.is_dask_collection(each)]
        return cloneable(HighLevelGraph.from_collections(self.name(kind), self._tasks, lazy))


def without(values: Sequence[Any], axes: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(value for axis, value in enumerate(values) if axis not in axes)
