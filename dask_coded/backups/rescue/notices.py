"""Tell a user when a job waits for a task that may not run again, and what would help."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from dask.utils import key_split
from distributed import Scheduler

from dask_coded.backups.effects.repeats import Reason, Refusal
from dask_coded.backups.workers.judging import FROZEN
from dask_coded.backups.workers.watchdog import Watchdog, name_of
from dask_coded.compat import cluster
from dask_coded.compat.edits import clients_of
from dask_coded.compat.state import TaskState, WorkerState, time

_PURE = "`with dask_coded.protect(pure=True):`, or `with dask.annotate(coded_pure=True):`"
_EXPLANATIONS = {
    Reason.NO_SOURCE: "is scattered data, or was made from some, so no other worker can make it. "
    "Keep such data with `dask_coded.persist`.",
    Reason.TIED: "is tied to its worker or its resources. Pass `allow_other_workers=True` if "
    "another worker may run it.",
    Reason.SHARED_STATE: "belongs to an actor or to a peer-to-peer shuffle, and so cannot run "
    "twice. Shuffles and rechunks use plain tasks if they are built inside `dask_coded.protect()`.",
    Reason.EXEMPT: "is annotated `coded_backups=False`. Leave that out if it may run twice.",
    Reason.ACTS: "has an effect, such as a write, and so runs only once. If running it twice does "
    "no harm, build it inside `with dask.annotate(coded_backups=True):`.",
    Reason.UNKNOWN: "may have an effect, and so runs only once. If it only computes a value, run "
    f"the job inside {_PURE}",
    Reason.SNAPSHOT: "has read a source that may have changed since its result was persisted. If "
    f"the source stays the same, run the job inside {_PURE}",
}


class Notices:
    """The warnings sent. A client gets one for each function and worker, until all jobs end."""

    def __init__(self, scheduler: Scheduler, watchdog: Watchdog) -> None:
        self._scheduler, self._watchdog = scheduler, watchdog
        self.told: set[tuple[str, str, str]] = set()
        # For the cluster's status: each task's worker, refusal, waiting clients, and since when.
        self.waits: dict[TaskState, tuple[WorkerState, Refusal, list[str], float]] = {}

    def tell(self, waits: Iterable[tuple[TaskState, WorkerState, Refusal]]) -> None:
        """Warn of each task that a worker holds up, with the reason why it can have no backup."""
        news = defaultdict[tuple[str, WorkerState], dict[str, Refusal]](dict)
        for ts, ws, refusal in waits:
            is_data = refusal.reason is Reason.NO_SOURCE
            subject = "data" if is_data else refusal.function or key_split(refusal.task.key)
            clients = _waiting_clients(ts)
            self.waits[ts] = ws, refusal, clients, time()
            for client in clients:
                if (client, ws.address, subject) not in self.told:
                    self.told.add((client, ws.address, subject))
                    news[client, ws][subject] = refusal
        for (client, ws), refusals in news.items():
            cluster.warn(self._scheduler, client, self._message(ws, next(iter(refusals.values()))))

    def _message(self, ws: WorkerState, refusal: Refusal) -> str:
        worker = name_of(ws)
        state = "does not answer" if self._watchdog.phase(ws) is FROZEN else "is taking long"
        subject = f"the task {refusal.task.key!r}"
        if refusal.function:
            subject = f"`{refusal.function}`, in {subject}"
        return (
            f"A job is waiting for the worker {worker}, which {state}. It needs {subject}, which "
            f"{_EXPLANATIONS[refusal.reason]}"
        )


def _waiting_clients(ts: TaskState) -> list[str]:
    """Return the clients of an unfinished result that needs this task, or else its own."""
    seen = {ts}
    while not (clients_of(ts) and not ts.who_has):
        if (waiter := next((x for x in ts.waiters or () if x not in seen), None)) is None:
            break
        seen.add(ts := waiter)
    return clients_of(ts)
