"""Dask's progress bars take a graph to be fixed. Tell them what we have changed."""

from __future__ import annotations

from dask.typing import Key
from distributed import Scheduler
from distributed.diagnostics.progress import Progress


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


def _bars(scheduler: Scheduler) -> list[Progress]:
    return [each for each in scheduler.plugins.values() if isinstance(each, Progress)]


def _parts(keys: set[Key] | dict[str, set[Key]]) -> list[set[Key]]:
    return list(keys.values()) if isinstance(keys, dict) else [keys]
