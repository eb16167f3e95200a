"""Undo Dask's fusion of tasks, which hides what a task does and ties a write to its inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dask._task_spec import Alias  # public only in later releases
from dask.layers import ArrayChunkShapeDep as ArrayChunkShapeDep
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from dask.utils import funcname
from tlz import identity


@dataclass(frozen=True)
class Inner:
    """The key of a step in a fused task. Steps from different levels of it may share a name."""

    number: int
    name: Any  # its key before it was fused, or the name of its layer

    @property
    def layer(self) -> Any:
        return self.name[0] if isinstance(self.name, tuple) and self.name else self.name


Steps = dict[Inner, Any]  # tasks and constants, which refer to each other and to real keys


def is_fused(spec: Any) -> bool:
    if hasattr(Task, "has_subgraph"):
        return isinstance(spec, Task) and spec.has_subgraph()
    return isinstance(spec, Task) and funcname(spec.func) == "_execute_subgraph"  # Dask 2025.3


def steps_of(spec: Any) -> Steps:
    """Return the tasks that were fused into this one, at any depth. The last gives its value."""
    numbers = itertools.count()
    return dict(_flattened(spec, Inner(next(numbers), spec.key), numbers))


def _flattened(spec: Any, key: Inner, numbers: Iterator[int]) -> Iterator[tuple[Inner, Any]]:
    if not is_fused(spec):
        yield key, _renamed(spec, {}, key)
        return
    inner, last, parameters, *arguments = spec.args
    names: dict[Any, Any] = {name: Inner(next(numbers), name) for name in inner}
    for parameter, argument in zip(parameters, arguments):
        if isinstance(argument, TaskRef | Alias):
            names[parameter] = getattr(argument, "target", argument.key)
        else:
            names[parameter] = Inner(next(numbers), parameter)
            node = argument if isinstance(argument, Task | DataNode) else DataNode(None, argument)
            yield from _flattened(node, names[parameter], numbers)
    for name, step in inner.items():
        yield from _flattened(_renamed(step, names, name), names[name], numbers)
    yield key, Alias(key, names[last])


def _renamed(spec: Any, names: dict[Any, Any], key: Any) -> Any:
    if isinstance(spec, Alias):
        return Alias(key, names.get(spec.target, spec.target))
    if isinstance(spec, DataNode):
        return DataNode(key, spec.value)
    renamed = spec.substitute(names, key=key)
    # A list or a dictionary of tasks takes no key.
    return renamed if renamed.key == key else Task(key, identity, renamed)


def upstream(steps: Steps, last: Inner) -> list[Inner]:
    """Return the key of a step, and those of the steps that it needs."""
    found = [last]
    for key in found:
        found += [each for each in steps[key].dependencies if each in steps and each not in found]
    return found


def split(steps: Steps, cuts: dict[Inner, Key], key: Key) -> tuple[list[Task], Task]:
    """Make a task of each step in ``cuts``, under its new key, and one of the steps after them."""
    before = [_fused(steps, cut, new) for cut, new in cuts.items()]
    rest = {**steps, **{cut: Alias(cut, new) for cut, new in cuts.items()}}
    return before, _fused(rest, next(reversed(steps)), key)


def _fused(steps: Steps, last: Inner, key: Key) -> Task:
    # With plain keys, so that a worker without this package can run it.
    names = {each: (each.layer, "step", each.number) for each in upstream(steps, last)}
    return Task.fuse(*(_renamed(steps[each], names, name) for each, name in names.items()), key=key)
