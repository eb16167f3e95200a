"""What a scheduler knows of its workers, and the messages that it sends to them and to clients."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import pickle
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import distributed
import psutil
from dask.system import CPU_COUNT
from dask.typing import Key
from distributed import Scheduler, utils_comm
from distributed import scheduler as scheduler_module
from distributed.core import Status
from distributed.metrics import time
from distributed.protocol import deserialize
from distributed.protocol.pickle import dumps
from distributed.scheduler import TaskState, WorkerState

from dask_coded.compat.internals import NAME
from dask_coded.errors import CodedWarning


def schedulers_here() -> list[Scheduler]:
    """Return the schedulers that run on the caller's event loop."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return []
    running = (each for each in list(Scheduler._instances) if each.status == Status.running)
    return [each for each in running if each.loop.asyncio_loop is loop]


def census(scheduler: Scheduler, workers: Collection[WorkerState]) -> dict[str, Any]:
    threads = Counter[str]()
    for ws in workers:
        threads[ws.host] += ws.nthreads
    return {
        "workers": len(workers),
        "threads": min((ws.nthreads for ws in workers), default=1),
        "cores": sum(min(n, cores_of(scheduler, host)) for host, n in threads.items()),
        "memory": min((ws.memory_limit for ws in workers if ws.memory_limit), default=None),
        "device_memory": min(filter(None, map(_device_memory, workers)), default=None),
        "bandwidth": float(scheduler.bandwidth),
        "hosts": len(threads),
    }


def cores_of(scheduler: Scheduler, host: str) -> int:
    """Return a host's threads, as workers report no cores. The scheduler's host is counted."""
    threads = scheduler.host_info.get(host, {}).get("nthreads", 0)
    is_here = host == distributed.comm.get_address_host(scheduler.address)
    return min(threads, CPU_COUNT) if is_here else threads


def _device_memory(ws: WorkerState) -> int | None:
    """Return the bytes of a worker's GPU, which it reports only if it has NVML."""
    return ws.extra.get("gpu", {}).get("memory-total")


def heartbeat_interval(scheduler: Scheduler) -> float:
    return scheduler_module.heartbeat_interval(len(scheduler.workers))


def pulse_of(ws: WorkerState) -> Sequence[float] | None:
    """Return the fields of the `Pulse` that came with a worker's last heartbeat, if any."""
    return ws.metrics.get(NAME)


def valid_workers(scheduler: Scheduler, ts: TaskState) -> set[WorkerState] | None:
    """Return the workers that may run a task, by Dask's rules and ours. None stands for all."""
    return scheduler.valid_workers(ts)


def shuffle_is_abandoned(scheduler: Scheduler, barrier: TaskState) -> bool:
    """Return whether this barrier's peer-to-peer shuffle was given up and not begun again."""
    return barrier.key.rpartition("-")[2] not in scheduler.plugins["shuffle"].active_shuffles


class _CallOnArrival:
    """A _CallOnArrival is unpickled as the result of calling a function."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def warn(scheduler: Scheduler, client: str, message: str) -> None:
    """Give a client a `CodedWarning`, or a `UserWarning` if it has not imported this package."""
    modules = _CallOnArrival(getattr, _CallOnArrival(importlib.import_module, "sys"), "modules")
    errors = _CallOnArrival(dict.get, modules, CodedWarning.__module__)
    category = _CallOnArrival(getattr, errors, CodedWarning.__name__, UserWarning)
    warning = {"message": pickle.dumps(message), "category": pickle.dumps(category)}
    scheduler.client_send(client, {"op": "event", "topic": "warn", "event": (time(), warning)})


def announce(scheduler: Scheduler, ts: TaskState) -> None:
    """Tell the clients that want a task of its state."""
    scheduler.report_on_key(ts=ts)


def copy_to(scheduler: Scheduler, ws: WorkerState, tasks: Collection[TaskState]) -> None:
    scheduler.request_acquire_replicas(ws.address, [ts.key for ts in tasks], stimulus_id=NAME)


def drop_copies(scheduler: Scheduler, ts: TaskState, workers: set[WorkerState]) -> bool:
    """Drop these copies and return whether all went. One that a task reads has to stay for now."""
    readers = {waiter.processing_on for waiter in ts.waiters or ()}  # a drop would crash them
    for ws in workers - readers:
        scheduler.request_remove_replicas(ws.address, [ts.key], stimulus_id=NAME)
    return workers.isdisjoint(readers)


def lose_results(keys: Sequence[Key], dask_scheduler: Scheduler) -> None:
    """Delete every copy of these results, as the death of their workers would."""
    dask_scheduler.transitions(dict.fromkeys(keys, "released"), NAME)


async def call(
    scheduler: Scheduler, ws: WorkerState, function: Callable[..., None], *arguments: Any
) -> str | None:
    """Run a function on a worker. Return its error, if any; raise OSError if it is out of reach."""
    try:
        reply = await scheduler.rpc(ws.address).run(
            function=pickle.dumps(function), args=pickle.dumps(arguments)
        )
    except OSError:
        raise
    except Exception as error:  # it could not even unpickle the function
        return str(error)
    return reply.get("exception_text")


async def processor_seconds(scheduler: Scheduler, ws: WorkerState) -> float | None:
    """Return the processor time that a worker has used, or None if its nanny cannot tell."""

    def measure(dask_worker: Any) -> float:  # sent by value, so that the nanny imports nothing
        return sum(psutil.Process(dask_worker.pid).cpu_times()[:2])

    with contextlib.suppress(Exception):
        result = (await scheduler.rpc(ws.nanny).run(function=dumps(measure)))["result"]
        return deserialize(result.header, result.frames)  # a scheduler leaves replies as they come
    return None


async def remove(scheduler: Scheduler, ws: WorkerState) -> None:
    """Remove a worker at once, and blame none of its tasks. If it has no nanny, close it too."""
    await scheduler.remove_worker(ws.address, expected=True, close=not ws.nanny, stimulus_id=NAME)


async def restart_by_nanny(scheduler: Scheduler, ws: WorkerState) -> None:
    """Have a nanny end its worker's process, after which it starts another by itself."""
    with contextlib.suppress(OSError):  # a removed worker that wakes ends its own process
        await scheduler.rpc(ws.nanny).kill(reason="coded-retire-after")


def keep_awake(scheduler: Scheduler) -> None:
    """Start the scheduler's `idle-timeout` again, which by itself notices only tasks."""
    scheduler.idle_since = None


async def answer_of(
    scheduler: Scheduler, ws: WorkerState, call: bytes, keys: Sequence[Key], *given: Any
) -> tuple[bytes, float] | None:
    """Return the pickled result and seconds of a call on a worker's data, or None on failure."""
    with contextlib.suppress(Exception):
        return await scheduler.rpc(ws.address).coded_answer(call=call, keys=keys, given=given)
    return None


async def gather_from(
    scheduler: Scheduler, holders: Mapping[Key, list[str]], serializers: Any
) -> dict[str, Any] | None:
    """Return a reply like that of the scheduler's `gather`, or None if any key is missing."""
    data, *_ = await utils_comm.gather_from_workers(
        holders, rpc=scheduler.rpc, serializers=serializers
    )
    return {"status": "OK", "data": data} if len(data) == len(holders) else None
