"""Dask's progress bars and dashboard take a graph to be fixed. Tell them what we have changed."""

from __future__ import annotations

import graphlib
import sys
from collections import Counter
from typing import Any

from dask.typing import Key
from distributed import Scheduler
from distributed.diagnostics.progress import Progress

from dask_coded.compat.patches import Patches


def leave_out(scheduler: Scheduler, key: Key) -> None:
    """Remove a task from every bar, which would wait for it or take its end for a cancellation."""
    for bar in _bars(scheduler):
        for keys in (*_parts(bar.keys), *_parts(bar.all_keys)):
            keys.discard(key)
        if not any(_parts(bar.keys)):
            bar.stop()


def show_failure(scheduler: Scheduler, key: Key) -> None:
    """Stop the bars that include a failed task. They hear only of failures on workers."""
    for bar in _bars(scheduler):
        if any(key in keys for keys in _parts(bar.all_keys)):
            bar.stop(exception=True, key=key)


def mend_groups_page(patches: Patches) -> None:
    """Replace the layout of the Groups page, which fails on an edge to a group that has gone."""
    module = sys.modules.get("distributed.dashboard.components.scheduler")  # only with a dashboard
    page = getattr(module, "TaskGroupGraph", None)
    if getattr(page, "update_layout", _lay_out_groups) is not _lay_out_groups:
        patches.replace(page, "update_layout", _lay_out_groups)


def _lay_out_groups(page: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    groups = page.scheduler.task_groups
    before = {
        name: {each.name for each in group.dependencies} & groups.keys() - {name}
        for name, group in groups.items()
    }
    places: dict[str, Any] = {}
    heights = Counter[int]()
    for name in graphlib.TopologicalSorter(before).static_order():
        column = max((places[each]["x"] + 1 for each in before[name]), default=0)
        places[name] = {"x": column, "y": heights[column]}
        heights[column] += 1
    arrows = {name: {"nstart": ends, "nend": [name] * len(ends)} for name, ends in before.items()}
    return places, arrows


def _bars(scheduler: Scheduler) -> list[Progress]:
    return [each for each in scheduler.plugins.values() if isinstance(each, Progress)]


def _parts(keys: set[Key] | dict[str, set[Key]]) -> list[set[Key]]:
    return list(keys.values()) if isinstance(keys, dict) else [keys]
