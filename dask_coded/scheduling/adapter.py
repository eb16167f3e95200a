"""Everything that leans on the scheduler's internals, and the check that they are as expected.

Other modules only read the documented attributes of `TaskState` and `WorkerState`.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import pickle
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

import dask
import distributed
from dask.system import CPU_COUNT
from dask.task_spec import Task
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Scheduler, Worker, get_worker
from distributed import scheduler as internals
from distributed.core import Status
from distributed.metrics import monotonic
from distributed.metrics import time as now
from distributed.scheduler import TaskState, WorkerState
from packaging.version import Version

from dask_coded.errors import CodedWarning

NAME = "dask-coded"
GATE = "coded-gate"
ACTIVE = frozenset({"waiting", "queued", "no-worker", "processing"})
ABORT_SECONDS = 1.0

_STATUS_CHANGE = "worker-status-change"
# These start every task of a submitted graph, needed or not.
_STARTS_EVERYTHING = Version(distributed.__version__) <= Version("2025.4.1")
_NEEDS = {
    "scheduler": "_clear_task_state adaptive_target bandwidth broadcast client_send clients "
    "handlers handle_worker_status_change new_task remove_replica request_acquire_replicas "
    "request_remove_replicas rpc running stimulus_queue_slots_maybe_opened stream_handlers "
    "transitions unrunnable worker_send",
    "TaskState": "add_dependency dependencies dependents exception exception_blame exception_text "
    "group_key has_lost_dependencies loose_restrictions metadata priority processing_on run_spec "
    "traceback waiters waiting_on who_has who_wants worker_restrictions",
    "WorkerState": "_dec_needs_replica has_what last_seen long_running metrics needs_what",
    "module": "ClientState heartbeat_interval",
}


def missing_internals(scheduler: Scheduler) -> list[str]:
    owners = {
        "scheduler": scheduler,
        "TaskState": TaskState,
        "WorkerState": WorkerState,
        "module": internals,
    }
    needs = ((owner, name) for owner, names in _NEEDS.items() for name in names.split())
    missing = [f"{owner}.{name}" for owner, name in needs if not hasattr(owners[owner], name)]
    if not missing and _STATUS_CHANGE not in scheduler.stream_handlers:
        missing.append(_STATUS_CHANGE)
    if not missing and not isinstance(scheduler.unrunnable, dict):
        missing.append("the times in scheduler.unrunnable")
    return missing


def schedulers_here() -> list[Scheduler]:
    """Those that run on the caller's event loop."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return []
    running = (each for each in list(Scheduler._instances) if each.status == Status.running)
    return [each for each in running if each.loop.asyncio_loop is loop]


def warning(message: str) -> dict[str, bytes]:
    """An event that makes a client warn."""
    return {"message": pickle.dumps(message), "category": pickle.dumps(CodedWarning)}


def send_with_result(stamp: tuple[int, ...], drift: float) -> None:
    """On a worker: let the scheduler read these in `sent_with`."""
    with contextlib.suppress(ValueError, KeyError, AttributeError):  # there may be no worker
        worker = get_worker()
        worker.state.tasks[worker.get_current_task()].metadata[NAME] = stamp, drift


def sent_with(ts: TaskState) -> tuple[tuple[int, ...] | None, float]:
    stamp, drift = (ts.metadata or {}).get(NAME, (None, 0.0))
    return None if stamp is None else tuple(stamp), drift


def census(scheduler: Scheduler) -> dict[str, Any]:
    workers = list(scheduler.workers.values())
    threads = Counter[str]()
    for ws in workers:
        threads[ws.host] += ws.nthreads
    # Workers do not say how many cores their host has. This one's can be counted.
    here = distributed.comm.get_address_host(scheduler.address)
    return {
        "workers": len(workers),
        "threads": min((ws.nthreads for ws in workers), default=1),
        "cores": sum(min(n, CPU_COUNT) if host == here else n for host, n in threads.items()),
        "memory": min((ws.memory_limit for ws in workers if ws.memory_limit), default=None),
        "bandwidth": float(scheduler.bandwidth),
        "hosts": len(threads),
    }


def heartbeat_interval(scheduler: Scheduler) -> float:
    return internals.heartbeat_interval(len(scheduler.workers))


class _Pin(set[str]):
    """A restriction of ours, as opposed to the user's."""


def is_restricted_by_user(ts: TaskState) -> bool:
    by_address = ts.worker_restrictions and not isinstance(ts.worker_restrictions, _Pin)
    return bool(by_address or ts.host_restrictions or ts.resource_restrictions or ts.actor)


def is_tied_by_user(ts: TaskState) -> bool:
    """Restricted, and with no leave to use other workers."""
    return bool(ts.actor) or (is_restricted_by_user(ts) and not ts.loose_restrictions)


def pin(ts: TaskState, worker: WorkerState | None, *, loose: bool = False) -> None:
    if not is_restricted_by_user(ts):
        ts.worker_restrictions = _Pin([worker.address]) if worker else None
        ts.loose_restrictions = loose


def clients_of(ts: TaskState) -> list[str]:
    return [cs.client_key for cs in ts.who_wants or () if cs.client_key != NAME]


class Adapter:
    """Edits take effect at once, and the transitions that they call for wait for `commit`.

    So all but `commit` are safe in the middle of the scheduler's own transitions.
    """

    def __init__(self, scheduler: Scheduler, keeps: Callable[[Key], bool]) -> None:
        """``keeps`` tells the tasks that must stay known though nothing depends on them."""
        self.scheduler, self._keeps = scheduler, keeps
        self._client = internals.ClientState(NAME)
        self._holds = Counter[TaskState]()
        self._next: dict[Key, str] = {}
        self._loose: set[TaskState] = set()
        self._parked: list[TaskState] = []
        self._benched: dict[str, Status] = {}  # with the status that the worker itself has
        self._errands: set[asyncio.Task[Any]] = set()

    # The graph

    def gate(self) -> TaskState:
        if GATE not in self.scheduler.tasks:
            gate = self.scheduler.new_task(GATE, Task(GATE, int), "released")
            gate.priority, gate.worker_restrictions = (0, 0, 0), _Pin(["no worker"])
        return self.scheduler.tasks[GATE]

    def keep_gate_alive(self) -> None:
        """Or `no-workers-timeout` would fail it."""
        unrunnable, gate = self.scheduler.unrunnable, self.scheduler.tasks.get(GATE)
        if unrunnable.pop(gate, None) is not None:
            unrunnable[gate] = monotonic()

    def new_task(self, spec: Task, like: TaskState) -> TaskState:
        ts = self.scheduler.tasks.get(spec.key) or self.scheduler.new_task(
            spec.key, spec, "released"
        )
        # A worker that runs a task outside any span fails its next heartbeat.
        ts.priority, ts.group.span_id = like.priority, like.group.span_id
        for key in spec.dependencies:
            ts.add_dependency(self.scheduler.tasks[key])
        return ts

    def link(self, ts: TaskState, dependency: TaskState) -> None:
        if dependency.state == "forgotten":
            self.strand(ts)
            return
        ts.add_dependency(dependency)
        if ts.state in ACTIVE:
            dependency.waiters = dependency.waiters or set()
            dependency.waiters.add(ts)
            if dependency.state == "released":
                self.send_to(dependency, "waiting")
        if ts.state == "waiting" and not dependency.who_has:
            ts.waiting_on = ts.waiting_on or set()
            ts.waiting_on.add(dependency)

    def cut(self, ts: TaskState, dependency: TaskState) -> None:
        if dependency not in ts.dependencies:
            return
        if ts.processing_on and dependency in ts.processing_on.needs_what:
            ts.processing_on._dec_needs_replica(dependency)
        ts.dependencies.remove(dependency)
        dependency.dependents.remove(ts)
        (ts.waiting_on or set()).discard(dependency)
        (dependency.waiters or set()).discard(ts)
        self.let_go(dependency)

    def rewrite(self, ts: TaskState, spec: Task) -> None:
        ts.run_spec = spec

    def make_data(self, ts: TaskState) -> None:
        """Take away all that the task was made from."""
        for dependency in list(ts.dependencies):
            self.cut(ts, dependency)
        ts.has_lost_dependencies = False

    def strand(self, ts: TaskState) -> None:
        """It cannot be computed again. Dask treats it as it does scattered data."""
        ts.has_lost_dependencies = True
        if ts.state not in ("memory", "erred"):
            self.send_to(ts, "forgotten")

    def park(self, tasks: Iterable[TaskState]) -> None:
        """Keep tasks of a graph that is being submitted from starting."""
        if _STARTS_EVERYTHING:
            for ts in tasks:
                if ts.state == "released":
                    self.link(ts, self.gate())
                    self._parked.append(ts)

    def hold(self, ts: TaskState) -> None:
        """Want the task, as a client would."""
        self._holds[ts] += 1
        if ts.state != "forgotten":
            self.scheduler.clients[NAME] = self._client
            ts.who_wants = ts.who_wants or set()
            ts.who_wants.add(self._client)
            self._client.wants_what.add(ts)

    def unhold(self, ts: TaskState) -> None:
        self._holds[ts] -= 1
        if not self._holds[ts]:
            del self._holds[ts]
            self._client.wants_what.discard(ts)
            (ts.who_wants or set()).discard(self._client)
            self.let_go(ts)

    def let_go(self, ts: TaskState) -> None:
        """Release or forget the task, if at the next commit nothing needs it."""
        self._loose.add(ts)

    def fail(self, ts: TaskState, cause: BaseException | TaskState) -> None:
        if isinstance(cause, TaskState):
            ts.exception, ts.traceback = cause.exception, cause.traceback
            ts.exception_text, ts.traceback_text = cause.exception_text, cause.traceback_text
        else:
            ts.exception, ts.exception_text = pickle.dumps(cause), repr(cause)
        ts.exception_blame = ts
        self.send_to(ts, "erred")

    def send_to(self, ts: TaskState, state: str) -> None:
        self._next[ts.key] = state

    def commit(self) -> None:
        parked, self._parked = self._parked, []
        self._loose.update(parked)
        self._settle()
        for ts in parked:
            for gate in [each for each in ts.dependencies if each.key == GATE]:
                self.cut(ts, gate)
            if ts.state == "waiting" and not ts.waiting_on:
                self.send_to(ts, "processing")
        self._settle()
        if not self._holds:  # only now: the scheduler may have been walking through its clients
            self.scheduler.clients.pop(NAME, None)

    def _settle(self) -> None:
        while self._next or self._loose:
            if not self._next:
                loose, self._loose = self._loose, set()
                self._next = {ts.key: state for ts in loose if (state := self._fate(ts))}
            batch, self._next = self._next, {}
            if batch:
                self.scheduler.transitions(batch, self._stimulus())

    def _fate(self, ts: TaskState) -> str | None:
        if ts.who_wants or ts.waiters or ts.state == "forgotten":
            return None
        if not ts.dependents and not self._keeps(ts.key):
            return "forgotten"
        return None if ts.state in ("released", "erred") else "released"

    def fill_free_threads(self) -> None:
        self.scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=self._stimulus())

    # Workers

    @property
    def workers(self) -> Collection[WorkerState]:
        return self.scheduler.workers.values()

    @property
    def running(self) -> set[WorkerState]:
        return self.scheduler.running

    @property
    def unrunnable(self) -> list[TaskState]:
        return [ts for ts in self.scheduler.unrunnable if ts.key != GATE]

    @property
    def bandwidth(self) -> float:
        return self.scheduler.bandwidth

    def intercept_status_changes(self, then: Callable[[], None]) -> None:
        """A benched worker that says that it runs again must stay benched."""

        def changed(status: str, worker: str, stimulus_id: str) -> None:
            if worker in self._benched:
                self._benched[worker] = Status[status]
            if worker not in self._benched or status != "running":
                self.scheduler.handle_worker_status_change(status, worker, stimulus_id)
            then()

        self.scheduler.stream_handlers[_STATUS_CHANGE] = changed

    def intercept_restart(self, first: Callable[[], None]) -> None:
        """A restart asserts that no task is left, and tells plugins only afterwards."""

        def clear() -> None:
            first()
            type(self.scheduler)._clear_task_state(self.scheduler)

        self.scheduler._clear_task_state = clear

    def intercept_scaling(self, backlog: Callable[[], tuple[int, float]]) -> None:
        """An adaptive cluster must also count the tasks, and their seconds, behind the gate."""

        def target(target_duration: Any = None) -> int:
            tasks, seconds = backlog()
            setting = target_duration or dask.config.get("distributed.adaptive.target-duration")
            threads = max((ws.nthreads for ws in self.workers), default=1)
            more = min(tasks, seconds / parse_timedelta(setting)) / threads
            return self.scheduler.adaptive_target(target_duration) + math.floor(more)

        self.scheduler.handlers["adaptive_target"] = target

    def is_willing(self, ws: WorkerState) -> bool:
        """Whether it would run tasks: it is neither short of memory nor retiring."""
        own = self._benched.get(ws.address, ws.status) if ws.status == Status.paused else ws.status
        return own in (Status.init, Status.running)

    def bench(self, ws: WorkerState) -> None:
        """Give it no new tasks. The worker itself is not told."""
        if ws.status == Status.running:
            self._benched[ws.address] = Status.running
            self.scheduler.handle_worker_status_change("paused", ws, self._stimulus())

    def unbench(self, ws: WorkerState) -> None:
        if self._benched.pop(ws.address, None) == Status.running and ws.status == Status.paused:
            self.scheduler.handle_worker_status_change("running", ws, self._stimulus())

    def run_on_benched(self, ts: TaskState, ws: WorkerState) -> None:
        self.scheduler.running.add(ws)
        try:
            self.scheduler.transitions({ts.key: "processing"}, self._stimulus())
        finally:
            self.scheduler.running.discard(ws)

    def copy_to(self, ws: WorkerState, tasks: Collection[TaskState]) -> None:
        keys = [ts.key for ts in tasks]
        self.scheduler.request_acquire_replicas(ws.address, keys, stimulus_id=self._stimulus())

    def recall(self, ts: TaskState, ws: WorkerState) -> None:
        """Tell the worker at once: it crashes if asked to drop an input of a task that it runs."""
        self._tell(ws, op="free-keys", keys=[ts.key])
        self.send_to(ts, "released")

    def drop(self, ts: TaskState, ws: WorkerState) -> None:
        """Give up this worker's copy. If it was the last, the task is computed again."""
        if len(ts.who_has) > 1:
            self.scheduler.request_remove_replicas(
                ws.address, [ts.key], stimulus_id=self._stimulus()
            )
            # Whoever is fetching it would otherwise ask where else it is only once a second.
            holders = {ts.key: [holder.address for holder in ts.who_has]}
            for fetcher in {waiter.processing_on for waiter in ts.waiters or ()} - {None, ws}:
                self._tell(fetcher, op="refresh-who-has", who_has=holders)
        else:
            self._tell(ws, op="free-keys", keys=[ts.key])
            self.scheduler.remove_replica(ts, ws)
            self.send_to(ts, "released")

    def abort_gathers_from(self, ws: WorkerState) -> None:
        """Break the scheduler's connections that hang on a frozen worker."""
        self.scheduler.rpc.remove(ws.address)

    def abort_fetches_from(self, ws: WorkerState, fetchers: Iterable[WorkerState]) -> None:
        """Break those of its peers, for the next `ABORT_SECONDS`."""
        # The stream's own "remove-worker" does this too, but two in one batch crash the receiver.
        message = {
            "op": "run",
            "function": pickle.dumps(_abort_fetches),
            "args": pickle.dumps((ws.address,)),
            "wait": False,
        }
        peers = [peer.address for peer in fetchers if peer is not ws]
        errand = asyncio.create_task(
            asyncio.wait_for(
                self.scheduler.broadcast(msg=message, workers=peers, on_error="ignore"), 10
            )
        )
        self._errands.add(errand)
        errand.add_done_callback(self._errand_done)

    def _errand_done(self, errand: asyncio.Task[Any]) -> None:
        self._errands.discard(errand)
        if not errand.cancelled():
            errand.exception()  # another frozen worker lets it time out, which is no news

    def _tell(self, ws: WorkerState, **message: Any) -> None:
        self.scheduler.worker_send(ws.address, {**message, "stimulus_id": self._stimulus()})

    def warn(self, client: str, message: str) -> None:
        event = {"op": "event", "topic": "warn", "event": (now(), warning(message))}
        self.scheduler.client_send(client, event)

    @staticmethod
    def _stimulus() -> str:
        return f"{NAME}-{time.time()}"


async def _abort_fetches(address: str, dask_worker: Worker) -> None:
    """Repeatedly, because a fetch that was on its way can start just after an abort."""
    for _ in range(20):
        if address in dask_worker.state.in_flight_workers:
            with contextlib.suppress(RuntimeError):  # the connection is timing out already
                dask_worker.rpc.remove(address)
        await asyncio.sleep(ABORT_SECONDS / 20)
