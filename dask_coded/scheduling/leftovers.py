"""On a worker: a key that comes again reads what it is now told to, and nothing else.

A worker remembers a released task's inputs while it holds a result that was made from the task.
If the task comes again it waits for those too, for ever if nobody makes them. A decode does come
again with other inputs: whichever products arrive first.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed import Worker
from distributed.worker_state_machine import WorkerState

_COMPUTE = "compute-task"
# In other states, the worker goes on with the task as it was first given.
_STARTS_AFRESH = frozenset({"released", "error", "fetch", "missing", "flight"})


def clear_leftovers_here() -> None:
    """From now on, on the workers of this process."""
    for worker in list(Worker._instances):
        handler = worker.stream_handlers.get(_COMPUTE)
        if handler and not isinstance(handler, _Compute) and hasattr(WorkerState, "_transitions"):
            worker.stream_handlers[_COMPUTE] = _Compute(worker.state, handler)


@dataclass(eq=False)
class _Compute:
    state: WorkerState
    handler: Callable[..., None]

    def __call__(self, **message: Any) -> None:
        ts = self.state.tasks.get(message["key"])
        if ts and (ts.previous or ts.state) in _STARTS_AFRESH:
            for old in [each for each in ts.dependencies if each.key not in message["who_has"]]:
                ts.dependencies.remove(old)
                old.dependents.remove(ts)
                if old.state == "released" and not old.dependents:
                    self.state._transitions({old: "forgotten"}, stimulus_id=message["stimulus_id"])
        self.handler(**message)
