"""Layers that `dask.graph_manipulation.clone` and `bind` can copy.

Dask's own layer renames the keys only inside tasks that are written as tuples.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from dask.base import clone_key
from dask.graph_manipulation import chunks
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from dask_coded.backups.roles import RoleTask
from dask_coded.compat.fusion import Alias


class TaskLayer(MaterializedLayer):
    """A layer of `Task` objects."""

    def clone(self, keys: set[Key], seed: Hashable, bind_to: Any = None) -> tuple[Layer, bool]:
        nodes = {key: x for key, x in self.items() if isinstance(x, Task | Alias | DataNode)}
        others = MaterializedLayer({key: x for key, x in self.items() if key not in nodes})
        layer, is_bound = others.clone(keys, seed, bind_to)
        cloned = dict(layer)
        for key, node in nodes.items():
            if key in keys:
                key, inputs = clone_key(key, seed), node.dependencies & keys
                node = _renamed(node, key, {each: clone_key(each, seed) for each in inputs})
                if bind_to is not None and not inputs:
                    node, is_bound = _after(node, bind_to), True
            cloned[key] = node
        return TaskLayer(cloned, annotations=self.annotations), is_bound


def cloneable(graph: HighLevelGraph) -> HighLevelGraph:
    """Return the graph with each of Dask's plain layers as a `TaskLayer`."""
    layers = dict(graph.layers)
    for name, layer in layers.items():
        if type(layer) is MaterializedLayer:
            layers[name] = TaskLayer(layer.mapping)
            vars(layers[name]).update(vars(layer))  # its annotations, and not today's
    return HighLevelGraph(layers, graph.dependencies)


def _renamed(node: Any, key: Key, inputs: dict[Key, Key]) -> Any:
    if isinstance(node, Alias):
        return Alias(key, inputs.get(node.target, node.target))
    return node.substitute(inputs, key=key)


def _after(node: Any, blocker: Key) -> Task:
    """Make a task wait for another. One of ours keeps its function, by which it is recognised."""
    if not isinstance(node, RoleTask):
        return Task(node.key, chunks.bind, node, TaskRef(blocker))
    *first, last = node.args
    return RoleTask(node.key, node.func, *first, Task(None, chunks.bind, last, TaskRef(blocker)))
