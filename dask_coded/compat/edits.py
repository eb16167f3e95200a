"""Edits of the scheduler's graph."""

from __future__ import annotations

import functools
import pickle
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any

import distributed
from dask.task_spec import Task
from dask.typing import Key
from distributed import Scheduler
from distributed import scheduler as scheduler_module
from distributed.metrics import monotonic, time
from distributed.scheduler import TaskState, WorkerState
from packaging.version import Version

from dask_coded.compat import displays
from dask_coded.compat.internals import NAME

GATE = "coded-gate"
ACTIVE = frozenset({"waiting", "queued", "no-worker", "processing"})

_URGENT = 2**40  # as a user's priority
# These start every task of a submitted graph, needed or not.
_STARTS_EVERYTHING = Version(distributed.__version__) <= Version("2025.4.1")


def sent_with(ts: TaskState) -> tuple[tuple[int, ...] | None, float]:
    """Return the checksum (a stored chunk's digest) and repair error that came with a result."""
    input_checksum, repair_error = (ts.metadata or {}).get(NAME, (None, 0.0))
    return None if input_checksum is None else tuple(input_checksum), repair_error


def is_handed_over(ts: TaskState) -> bool:
    return NAME in (ts.annotations or {})


def clients_of(ts: TaskState) -> list[str]:
    return [cs.client_key for cs in ts.who_wants or () if cs.client_key != NAME]


class Edits:
    """An editor of the graph. Edges change at once, and transitions wait for `commit`.

    So all but `commit` are safe in the middle of the scheduler's own transitions.
    """

    def __init__(self, scheduler: Scheduler, keeps: Callable[[TaskState], bool]) -> None:
        self._scheduler, self._keeps = scheduler, keeps  # tasks to keep though they lack dependents
        self._client = scheduler_module.ClientState(NAME)
        self.holds = Counter[TaskState]()
        self._steps: deque[Callable[[], None]] = deque()
        self._loose: set[TaskState] = set()
        self._parked: list[TaskState] = []
        self.is_committing = False

    @property
    def is_pending(self) -> bool:
        return bool(self._steps or self._loose or self._parked)

    @property
    def unrunnable(self) -> list[TaskState]:
        return [ts for ts in self._scheduler.unrunnable if ts.key != GATE]

    def gate(self) -> TaskState:
        if GATE not in self._scheduler.tasks:
            gate = self._scheduler.new_task(GATE, Task(GATE, int), "released")
            gate.priority, gate.worker_restrictions = (0, 0, 0), {"no worker"}
        return self._scheduler.tasks[GATE]

    def keep_gate_alive(self) -> None:
        """Restart the gate's clock, or `no-workers-timeout` would fail it."""
        unrunnable, gate = self._scheduler.unrunnable, self._scheduler.tasks.get(GATE)
        if unrunnable.pop(gate, None) is not None:
            unrunnable[gate] = monotonic()

    def new_task(
        self, key: Key, spec: Any, inputs: Iterable[TaskState], like: TaskState
    ) -> TaskState:
        ts = self._scheduler.tasks.get(key) or self._scheduler.new_task(key, spec, "released")
        # A worker that runs a task outside any span fails its next heartbeat.
        ts.priority, ts.group.span_id = like.priority, like.group.span_id
        for each in inputs:
            self.link(ts, each)
        return ts

    def urgent_task(
        self,
        key: Key,
        spec: Task,
        inputs: Iterable[TaskState],
        like: TaskState,
        ws: WorkerState,
        rank: int,
    ) -> TaskState:
        """Return a new task for one worker, which runs before any job's. Lower ranks run first."""
        ts = self.new_task(key, spec, inputs, like)
        ts.priority, ts.worker_restrictions = (-_URGENT, 0, rank), {ws.address}
        return ts

    def restrict(self, ts: TaskState, like: TaskState | None) -> None:
        """Give a task the workers, resources and executor of ``like``, or with None free it."""
        for name in ("worker_restrictions", "host_restrictions", "resource_restrictions"):
            setattr(ts, name, getattr(like, name, None))
        if like:
            ts.loose_restrictions, ts.annotations = like.loose_restrictions, _plain(like)
            ts.retries = like.retries

    def split(self, ts: TaskState, before: Iterable[Task], rest: Task) -> list[TaskState]:
        """Give the first steps of a task that has not started to new tasks, and return those."""
        inputs, feeders = {each.key: each for each in ts.dependencies}, []
        for spec in before:
            feeder = self.new_task(spec.key, spec, (), like=ts)
            self.restrict(feeder, like=ts)
            for key in spec.dependencies:
                feeder.add_dependency(inputs[key])  # of their groups too, by which Dask queues
            ts.add_dependency(feeder)
            feeders.append(feeder)
        for key in inputs.keys() - rest.dependencies:
            self.cut(ts, inputs[key])
        ts.run_spec = rest
        return feeders

    def prioritise(self, tasks: Iterable[TaskState], ahead_of: Iterable[TaskState]) -> None:
        """Raise the priority of tasks, so that a worker runs them before those in ``ahead_of``."""
        *rest, order = min(ts.priority for ts in ahead_of)
        for ts in tasks:
            if ts.state == "released":
                ts.priority = min(ts.priority, (*rest, order - 0.5))

    def insist(self, ts: TaskState) -> None:
        """Make a task's restrictions strict. Dask would run a loose one anywhere, and not wait."""
        ts.loose_restrictions = False

    def share_blame(self, backup: TaskState, original: TaskState) -> None:
        """Count a backup's dead workers among those that Dask allows its original."""
        original.suspicious += backup.suspicious

    def link(self, ts: TaskState, dependency: TaskState) -> None:
        if dependency.state == "forgotten":
            self.mark_irreplaceable(ts)
            return
        ts.dependencies.add(dependency)
        dependency.dependents.add(ts)
        if ts.state in ACTIVE:
            dependency.waiters = dependency.waiters or set()
            dependency.waiters.add(ts)
            self.start(dependency)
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
        """Cut a task off from all its inputs, so that its result is plain data."""
        for dependency in list(ts.dependencies):
            self.cut(ts, dependency)
        ts.has_lost_dependencies = False

    def restore_inputs(self, ts: TaskState, like: TaskState | None) -> None:
        """Undo `make_data`, with the inputs of a copy that was made before it."""
        self.make_data(ts)
        if like is None or like.state == "forgotten" or like.has_lost_dependencies:
            self.mark_irreplaceable(ts)
            return
        for dependency in like.dependencies:
            self.link(ts, dependency)
        self.send_again(ts)
        self.run(ts)

    def mark_irreplaceable(self, ts: TaskState) -> None:
        """Mark a task as impossible to compute again, so that Dask treats it as scattered data."""
        ts.has_lost_dependencies = True
        self._later(ts, "forgotten", lambda: ts.state not in ("memory", "erred"))

    def park(self, tasks: Iterable[TaskState]) -> None:
        """Keep tasks of a graph that is being submitted from starting."""
        if _STARTS_EVERYTHING:
            for ts in tasks:
                if ts.state == "released":
                    self.link(ts, self.gate())
                    self._parked.append(ts)

    def hold(self, ts: TaskState) -> None:
        """Keep a task and its result alive until `unhold`, as a client's future would."""
        self.holds[ts] += 1
        if ts.state != "forgotten":
            self._scheduler.clients[NAME] = self._client
            ts.who_wants = ts.who_wants or set()
            ts.who_wants.add(self._client)
            self._client.wants_what.add(ts)

    def unhold(self, ts: TaskState) -> None:
        self.holds[ts] -= 1
        if not self.holds[ts]:
            del self.holds[ts]
            ts = self._current(ts)
            self._client.wants_what.discard(ts)
            (ts.who_wants or set()).discard(self._client)
            self.let_go(ts)

    def let_go(self, ts: TaskState) -> None:
        """Release or forget the task, if at the next commit nothing needs it."""
        self._loose.add(ts)

    def start(self, ts: TaskState) -> None:
        if ts.state == "released":
            self._later(ts, "waiting", lambda: ts.state == "released" and _is_needed(ts))

    def run(self, ts: TaskState) -> None:
        """Send a task to a worker at the next commit, if it has all its inputs by then."""
        ready = "waiting", "no-worker"
        self._later(ts, "processing", lambda: ts.state in ready and not ts.waiting_on)

    def send_again(self, ts: TaskState) -> None:
        self._later(ts, "released", lambda: ts.state in ("processing", "queued", "no-worker"))

    def discard_result(self, ts: TaskState) -> None:
        self._later(ts, "released", lambda: ts.state == "memory")

    def forgive(self, ts: TaskState) -> None:
        """Clear a failure that no client has seen, and its causes. It would fail the next job."""

        def step() -> None:
            seen = ts.who_wants or any(each.state == "erred" for each in ts.dependents)
            if ts.state == "erred" and not seen:
                self._transition(ts, "released")
                for each in ts.dependencies:
                    self.forgive(each)

        if ts.state == "erred":
            self._steps.append(step)

    def fail(self, ts: TaskState, cause: BaseException | TaskState) -> None:
        if isinstance(cause, TaskState):
            names = "exception", "exception_text", "traceback", "traceback_text"
            error = {name: getattr(cause, name) for name in names}
        else:
            error = {"exception": pickle.dumps(cause), "exception_text": repr(cause)}
        self._steps.append(functools.partial(self._fail, ts, error))

    def _fail(self, ts: TaskState, error: dict[str, Any]) -> None:
        if ts.state not in ACTIVE:
            return
        for name, value in error.items():
            setattr(ts, name, value)
        ts.exception_blame = ts
        displays.show_failure(self._scheduler, ts.key)
        if ts.state == "waiting":
            self._transition(ts, "erred")
        else:
            stimulus = _stimulus()
            rest = self._scheduler.transition(ts.key, "erred", stimulus, cause=ts.key, **error)
            self._scheduler.transitions(rest, stimulus)

    def hand_over(self, backup: TaskState, ts: TaskState, ws: WorkerState) -> None:
        """Have the worker that holds a backup's result report it as that of ``ts``."""
        ts.annotations = {**_plain(ts), NAME: backup.key}
        ts.metadata = {**(ts.metadata or {}), **(backup.metadata or {})}
        if ts.state != "memory":
            self.send_again(ts)
            return
        # A task that finishes a second time gains a replica, and nothing else changes.
        own = ts.run_spec, ts.dependencies
        ts.run_spec, ts.dependencies = backup.run_spec, set()  # the task's own may be a write
        self._scheduler.send_task_to_worker(ws.address, ts)
        ts.run_spec, ts.dependencies = own

    def end_hand_over(self, ts: TaskState) -> None:
        ts.annotations = _plain(ts)

    def commit(self) -> None:
        self.is_committing = True
        try:
            displays.leave_out(self._scheduler, GATE)
            parked, self._parked = self._parked, []
            self._loose.update(parked)
            self._settle()
            for ts in parked:
                for gate in [each for each in ts.dependencies if each.key == GATE]:
                    self.cut(ts, gate)
                self.run(ts)
            self._settle()
            self._scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=_stimulus())
        finally:
            self.is_committing = False

    def leave(self) -> None:
        """Leave the scheduler's clients if we hold nothing. It must not be iterating over them."""
        if not self.holds:
            self._scheduler.clients.pop(NAME, None)

    def _settle(self) -> None:
        while self._steps or self._loose:
            if self._steps:
                self._steps.popleft()()
                continue
            loose, self._loose = self._loose, set()
            if fates := {
                ts.key: state for ts in map(self._current, loose) if (state := self._fate(ts))
            }:
                self._scheduler.transitions(fates, _stimulus())

    def _current(self, ts: TaskState) -> TaskState:
        """Return the task that now has this key. A forgotten one equals it, even in a set."""
        return self._scheduler.tasks.get(ts.key, ts)

    def _fate(self, ts: TaskState) -> str | None:
        if _is_needed(ts) or ts.state == "forgotten":
            return None
        if not ts.dependents and not self._keeps(ts):
            return "forgotten"
        return None if ts.state in ("released", "erred") else "released"

    def _later(self, ts: TaskState, state: str, applies: Callable[[], bool]) -> None:
        self._steps.append(lambda: self._transition(ts, state) if applies() else None)

    def _transition(self, ts: TaskState, state: str) -> None:
        if ts.state != "forgotten":  # or else its key may be another task's by now
            self._scheduler.transitions({ts.key: state}, _stimulus())


def _is_needed(ts: TaskState) -> bool:
    return bool(ts.who_wants or ts.waiters)


def _plain(ts: TaskState) -> dict[str, Any]:
    return {name: value for name, value in (ts.annotations or {}).items() if name != NAME}


def _stimulus() -> str:
    return f"{NAME}-{time()}"
