"""The extension on each worker. The scheduler calls `attach`, `avoid` and `detach` there."""

from __future__ import annotations

import asyncio
import contextlib
import operator
import pickle
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import perf_counter, process_time
from typing import Any

from dask.task_spec import Task
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Worker, get_worker, worker_state_machine
from distributed.core import Status
from distributed.protocol import to_serialize

from dask_coded import settings
from dask_coded.compat import internals
from dask_coded.compat.internals import NAME, NOTE, PERMIT, RECEIPT, TAKEN
from dask_coded.compat.patches import Patches
from dask_coded.version import VERSION

_LOOK_SECONDS = 0.05
# In other states, the worker goes on with a task as it was first given.
_STARTS_AFRESH = frozenset({"released", "error", "fetch", "missing", "flight"})
_RUNNING = frozenset({"executing", "long-running"})
_RECEIPT_BYTES = 1024
_AT_REST = frozenset({"released", "fetch", "missing"})


def attach(version: str, owner: str, dask_worker: Worker) -> None:
    if version != VERSION:
        raise ImportError(f"it has dask-coded {VERSION}")
    if NAME not in dask_worker.extensions:
        if mismatch := internals.of_worker():
            raise ImportError(mismatch)
        dask_worker.extensions[NAME] = _Extension(dask_worker)
    dask_worker.extensions[NAME].owner = owner


def avoid(addresses: Collection[str], dask_worker: Worker) -> None:
    """Tell the worker to fetch from these addresses only what no other worker has."""
    if extension := dask_worker.extensions.get(NAME):
        extension.avoided = set(addresses)


def detach(owner: str, dask_worker: Worker) -> None:
    """Remove the extension, unless a later plugin has attached while the worker was frozen."""
    if (extension := dask_worker.extensions.get(NAME)) and extension.owner == owner:
        dask_worker.extensions.pop(NAME).close()


def send_with_result(input_checksum: tuple[int, ...], repair_error: float) -> None:
    """Put these in the running task's metadata, where the scheduler reads them by `sent_with`."""
    if ts := _own_task():
        ts.metadata[NAME] = input_checksum, repair_error


def is_in_a_task() -> bool:
    """Return whether the caller runs on a worker, and not on a local scheduler."""
    return _own_task() is not None


def note_from_scheduler() -> Any:
    """Return what the scheduler has sent along with the running task, if anything."""
    note = (_own_task().annotations or {}).get(NOTE)
    return note and pickle.loads(note)


def request(address: str, function: Callable[..., Any], keys: Sequence[Key]) -> Future[Any]:
    """Have another worker call a function on its results with these keys. Call it in a task."""
    worker, call = get_worker(), pickle.dumps(function)

    async def ask() -> Any:
        with contextlib.suppress(Exception):
            return await worker.rpc(address).coded_read(call=call, keys=keys)

    return asyncio.run_coroutine_threadsafe(ask(), worker.loop.asyncio_loop)


def reply(pending: Future[Any]) -> Any:
    """Wait for the reply to a `request`. It is None if that failed, or if our task is cancelled."""
    while not wait([pending], timeout=_LOOK_SECONDS).done:
        if _own_task().state == "cancelled" or get_worker().status == Status.closing:
            pending.cancel()
            return None
    return pending.result()


def _own_task() -> Any:
    with contextlib.suppress(ValueError, KeyError, AttributeError):  # there may be no worker
        worker = get_worker()
        return worker.state.tasks[worker.get_current_task()]
    return None


def _fits_in_a_receipt(value: Any) -> bool:
    """Return whether a result is tiny, as a writer's is: a count, a name or an empty list."""
    if type(value) in (str, bytes):
        return len(value) <= _RECEIPT_BYTES
    return type(value) in (bool, int, float) or (type(value) in (list, tuple, dict) and not value)


class _PulseMeter:
    """A metric that puts a `Pulse` in each heartbeat. Dask's own figures come a second later."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._turns = worker, 0
        self._last = perf_counter(), 0, process_time()
        self._interval = parse_timedelta(settings.get("patience")) / 5
        self._tick()

    def _tick(self) -> None:
        self._turns += 1
        if self._worker.status != Status.closed:
            self.timer = asyncio.get_running_loop().call_later(self._interval, self._tick)

    def __call__(self, worker: Worker) -> tuple[float, float, float]:
        before, self._last = self._last, (perf_counter(), self._turns, process_time())
        seconds, turns, cpu = map(operator.sub, self._last, before)
        return seconds, seconds / max(1, turns), cpu / seconds


class _Extension:
    def __init__(self, worker: Worker) -> None:
        self._worker, self.owner, self.avoided = worker, "", set[str]()
        self._bytes_aside = 0
        self.patches = Patches()
        self.patches.wrap_entry(worker.stream_handlers, "compute-task", self._compute)
        self.patches.wrap_method(worker, "gather_dep", self._fetch)
        self.patches.wrap_method(worker, "execute", self._execute)
        self._notices: set[asyncio.Task[bool]] = set()
        self.patches.add_entry(worker.handlers, "coded_answer", self._answer)
        self.patches.add_entry(worker.handlers, "coded_read", self._read)
        self._pulse = _PulseMeter(worker)
        worker.metrics = {**worker.metrics, NAME: self._pulse}  # a heartbeat may be reading the old
        # Not Dask's own, which may all be taken by the tasks that ask.
        self.threads = ThreadPoolExecutor(worker.state.nthreads, NAME)
        self._turns = asyncio.Semaphore(worker.state.nthreads)

    def close(self) -> None:
        self.patches.undo()
        self._pulse.timer.cancel()
        self._worker.metrics = {name: f for name, f in self._worker.metrics.items() if name != NAME}
        self.threads.shutdown(wait=False)

    async def _answer(
        self, call: bytes, keys: Sequence[Key], given: Sequence[Any]
    ) -> tuple[bytes, float] | None:
        """Return the pickled result of a call on some results, and its seconds."""

        def timed(*values: Any) -> tuple[bytes, float]:
            start, result = perf_counter(), pickle.loads(call)(*given, *values)
            return pickle.dumps(result, protocol=4), perf_counter() - start

        return await self._apply(timed, keys)

    async def _read(self, call: bytes, keys: Sequence[Key]) -> Any:
        """Answer another worker's `request`. Arrays in the result are sent with no copy."""
        result = await self._apply(lambda *values: pickle.loads(call)(*values), keys)
        return result and list(map(to_serialize, result))

    async def _apply(self, function: Callable[..., Any], keys: Sequence[Key]) -> Any:
        """Return the function of some results, or None if it fails. Tasks would show the error."""
        async with self._turns:  # so that no more is unspilled than can be worked on
            with contextlib.suppress(Exception):
                # Not in a thread: two that read one spilled key would collide.
                values = [self._worker.data[key] for key in keys]
                return await asyncio.wrap_future(self.threads.submit(function, *values))
        return None

    def _compute(self, original: Callable[..., None], **message: Any) -> None:
        backup = (message["annotations"] or {}).get(NAME)
        if backup is not None and backup in self._worker.data:
            message |= self._take_result(message["key"], message["run_id"], backup)
        self._forget_old_inputs(message)
        ts = self._worker.state.tasks.get(message["key"])
        if ts and ts.previous in _RUNNING and (message["annotations"] or {}).get(PERMIT):
            # It was cancelled while it ran, and that run now counts again.
            notice = asyncio.create_task(self._ask_permit(ts.key, message["run_id"]))
            self._notices.add(notice)
            notice.add_done_callback(self._notices.discard)
        original(**message)

    async def _execute(self, original: Callable[..., Any], key: Key, *, stimulus_id: str) -> Any:
        """Run a task. One that may run only once asks first, and reports a tiny result at once."""
        ts = self._worker.state.tasks[key]
        must_ask = (ts.annotations or {}).get(PERMIT)
        if must_ask and not (await self._ask_permit(key, ts.run_id) and ts.state in _RUNNING):
            return worker_state_machine.RescheduleEvent(key=key, stimulus_id=stimulus_id)
        event = await original(key, stimulus_id=stimulus_id)
        if must_ask is not None and _fits_in_a_receipt(getattr(event, "value", event)):
            ts.metadata[RECEIPT] = pickle.dumps(event.value)
        return event

    async def _ask_permit(self, key: Key, run_id: int) -> bool:
        try:
            return await self._worker.scheduler.coded_permit(key=key, run_id=run_id) is True
        except Exception:  # the task has not started, so the scheduler can send it again
            return False

    def _take_result(self, key: Key, run_id: int, backup: Key) -> dict[str, Any]:
        """Give a task the result of its backup: at once if its state allows, or else in turn."""
        worker, tasks = self._worker, self._worker.state.tasks
        value = worker.data[backup]
        if key not in tasks or tasks[key].state in _AT_REST:
            worker.update_data({key: value})
            tasks[key].metadata[TAKEN] = run_id
            tasks[key].startstops = list(tasks[backup].startstops)
            worker.threads[key] = worker.threads.get(backup, 0)
        # The worker keeps a task's callable, which must not keep the value from being spilled.
        return {"run_spec": Task(key, [value].pop), "who_has": {}, "nbytes": {}}

    def _forget_old_inputs(self, message: dict[str, Any]) -> None:
        """Drop the inputs of a task's earlier run, which stay known while it has dependents.

        If the task comes again it waits for those too, for ever if nobody makes them. A decode does
        come again with other inputs: whichever products arrive first.
        """
        state = self._worker.state
        ts = state.tasks.get(message["key"])
        if ts and (ts.previous or ts.state) in _STARTS_AFRESH:
            for old in [each for each in ts.dependencies if each.key not in message["who_has"]]:
                ts.dependencies.remove(old)
                old.dependents.remove(ts)
                if old.state == "released" and not old.dependents:
                    state._transitions({old: "forgotten"}, stimulus_id=message["stimulus_id"])

    async def _fetch(
        self, original: Callable[..., Any], source: str, keys: Collection[Key], **details: Any
    ) -> Any:
        """Fetch keys, but give up on an avoided worker once there is another way to them.

        A fetch from a frozen worker never ends, and blocks the other ways. So it reports "busy".
        """
        busy = worker_state_machine.GatherDepBusyEvent(worker=source, **details)
        if source in self.avoided and self._bytes_aside:  # the room is meant for the others
            return busy
        fetch = asyncio.ensure_future(original(source, keys, **details))
        aside = contextlib.ExitStack()
        try:
            while not (await asyncio.wait([fetch], timeout=_LOOK_SECONDS))[0]:
                aside.close()
                if source in self.avoided and self._has_another_way(source, keys):
                    return busy
                if source in self.avoided and self._do_others_wait():
                    aside.enter_context(self._set_aside(details["total_nbytes"]))
            return fetch.result()
        finally:
            aside.close()
            fetch.cancel()

    @contextlib.contextmanager
    def _set_aside(self, nbytes: int) -> Iterator[None]:
        """Leave a fetch out of the worker's allowance for transfers, while it runs on."""
        self._worker.state.transfer_incoming_bytes -= nbytes
        self._bytes_aside += nbytes
        try:
            # Any event starts the fetches that now fit, and this one does nothing else.
            self._worker.stream_handlers["refresh-who-has"](who_has={}, stimulus_id=NAME)
            yield
        finally:
            self._worker.state.transfer_incoming_bytes += nbytes
            self._bytes_aside -= nbytes

    def _do_others_wait(self) -> bool:
        """Return whether a fetch from a good worker only lacks room in the transfer allowance."""
        state = self._worker.state
        needed = {source for source, tasks in state.data_needed.items() if tasks}
        others = needed.difference(self.avoided, state.busy_workers, state.in_flight_workers)
        return state.running and bool(others)

    def _has_another_way(self, source: str, keys: Collection[Key]) -> bool:
        state = self._worker.state
        if sought := [key for key in state.has_what[source] if self._is_sought(key)]:
            request = {"op": "request-refresh-who-has", "keys": sought, "stimulus_id": NAME}
            self._worker.batched_send(request)
        return any(
            ts.state == "resumed" or (ts.state == "flight" and ts.who_has - self.avoided)
            for ts in map(state.tasks.__getitem__, keys)
        )

    def _is_sought(self, key: Key) -> bool:
        ts = self._worker.state.tasks[key]
        return ts.state in ("fetch", "flight") and ts.who_has <= self.avoided
