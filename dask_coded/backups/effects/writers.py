"""Keep each writer apart from the work that feeds it.

Dask fuses reading, computing and writing into one task, and none of that could then run again.
Split in two, only the write itself is beyond the help of backups.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from dask.base import tokenize
from dask.task_spec import Task

from dask_coded.backups.effects import Effect
from dask_coded.backups.effects.repeats import findings
from dask_coded.compat import fusion
from dask_coded.compat.edits import Edits
from dask_coded.compat.state import TaskGroup, TaskState

_numbers = itertools.count()


def set_apart(tasks: Iterable[TaskState], edits: Edits) -> list[TaskState]:
    """Split the new tasks that end in a write. Return the new tasks that feed them."""
    found, writes = [], dict[TaskGroup, bool]()
    for ts in tasks:
        # A group's tasks are alike, so one without a writer spares looking at the others.
        if writes.get(ts.group, True) and ts.state == "released":
            feeders = _split(ts, edits) if fusion.is_fused(ts.run_spec) else []
            writes[ts.group] = bool(feeders)
            found += feeders
    return found


def _split(ts: TaskState, edits: Edits) -> list[TaskState]:
    acting = {key: found.name for key, _, found in findings(ts) if found.effect is Effect.ACTS}
    # The steps of a bag hand each other iterators, which cannot be stored.
    if len(acting) != 1 or any(name.startswith("dask.bag") for name in acting.values()):
        return []
    steps, (writer,) = fusion.steps_of(ts.run_spec), acting
    cuts = [key for key in steps[writer].dependencies if _does_work(steps, key)]
    if not cuts or not _is_a_clean_cut(steps, writer, cuts):
        return []
    name = f"coded-feed-{tokenize(ts.group.name)}"
    before, rest = fusion.split(steps, {cut: (name, next(_numbers)) for cut in cuts}, ts.key)
    return edits.split(ts, before, rest)


def _does_work(steps: fusion.Steps, key: fusion.Inner) -> bool:
    return key in steps and any(isinstance(steps[x], Task) for x in fusion.upstream(steps, key))


def _is_a_clean_cut(steps: fusion.Steps, writer: fusion.Inner, cuts: list[fusion.Inner]) -> bool:
    """Return whether each step would still run once: one cut needs it, and no later step does."""
    before = [x for cut in cuts for x in fusion.upstream(steps, cut) if _does_work(steps, x)]
    later = (step for key, step in steps.items() if key not in before and key != writer)
    return len(before) == len(set(before)) and all(x.dependencies.isdisjoint(before) for x in later)
