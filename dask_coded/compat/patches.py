"""Wrap the methods of one scheduler or worker, in a way that can be undone."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Collection, MutableMapping
from typing import Any

from distributed import Scheduler

from dask_coded.compat.internals import TAKEN

Wrapper = Callable[..., Any]  # takes what it wraps as its first argument


class Patches:
    def __init__(self) -> None:
        self._undoing = contextlib.ExitStack()

    def wrap_entry(self, table: MutableMapping[str, Any], name: str, wrapper: Wrapper) -> None:
        self._undoing.callback(table.__setitem__, name, table[name])
        table[name] = functools.partial(wrapper, table[name])
        table[name].__name__ = name  # a server logs it

    def add_entry(self, table: MutableMapping[str, Any], name: str, value: Any) -> None:
        self._undoing.callback(table.pop, name)
        table[name] = value

    def replace(self, owner: Any, name: str, value: Any) -> None:
        self._undoing.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def wrap_method(self, server: Any, name: str, wrapper: Wrapper) -> None:
        """Wrap a server's method, for callers in its process and for those over the network."""
        method = getattr(server, name)
        for op in [op for op, handler in server.handlers.items() if handler == method]:
            self.wrap_entry(server.handlers, op, wrapper)
        if name not in vars(server):
            vars(server)[name] = method
            self._undoing.callback(vars(server).pop, name)
        self.wrap_entry(vars(server), name, wrapper)

    def filter_log(self, name: str, keeps: Callable[[logging.LogRecord], bool]) -> None:
        own = functools.partial(keeps)  # several schedulers may share a process
        logging.getLogger(name).addFilter(own)
        self._undoing.callback(logging.getLogger(name).removeFilter, own)

    def silence_calls(self, function: str) -> None:
        """Stop Dask from logging each call of this function, since a solver makes thousands."""
        self.filter_log("distributed.worker", lambda record: record.args != (function,))

    def on_undo(self, function: Callable[[], object]) -> None:
        self._undoing.callback(function)

    def undo(self) -> None:
        self._undoing.close()


def patch_scheduler(
    scheduler: Scheduler,
    patches: Patches,
    *,
    workers_for: Wrapper,
    is_related: Callable[[Any], bool],
    is_placed: Callable[[Any], bool],
    droppable: Callable[[str, list[Any]], list[Any]],
    gather: Wrapper,
    retire: Wrapper,
    target: Wrapper,
    flush: Callable[[], None],
    submit: Wrapper,
    describe: Wrapper,
    permit: Callable[..., bool],
    released: Callable[[Collection[Any]], None],
    withheld: Callable[[], Collection[Any]],
) -> None:
    """Wrap the scheduler's methods. Calls that concern no job of ours pass through unchanged."""

    def is_rootish(original: Wrapper, ts: Any) -> bool:  # Dask would place it without asking
        return not is_placed(ts) and original(ts)

    def remove_replicas(original: Wrapper, addr: str, keys: list[Any], **options: Any) -> None:
        original(addr, droppable(addr, keys), **options)

    async def delete(original: Wrapper, worker_address: str, keys: Any, stimulus_id: str) -> None:
        await original(worker_address, droppable(worker_address, keys), stimulus_id)

    def flushed(original: Wrapper, **message: Any) -> None:
        """Commit our edits first: a restart asserts no task left, a cancellation none unwanted."""
        flush()
        original(**message)

    def finished(original: Wrapper, key: Any, worker: str, run_id: int, **message: Any) -> None:
        """Pass over two kinds of stale report, whose worker has had newer orders already.

        Dask would tell a beaten attempt's worker to drop a key that it must now fetch. And it would
        send a task again for each result that was taken at once, one behind for ever.
        """
        ts, ws = scheduler.tasks.get(key), scheduler.workers.get(worker)
        is_stale = ts and ws and ts.run_id != run_id and is_related(ts)
        if not (is_stale and (ts in ws.needs_what or message["metadata"].get(TAKEN) == run_id)):
            original(key=key, worker=worker, run_id=run_id, **message)

    def release(original: Wrapper, keys: Collection[Any], *more: Any, **options: Any) -> None:
        original(keys, *more, **options)
        released(keys)

    def may_hear(message: dict[str, Any]) -> bool:
        return message.get("op") != "key-in-memory" or message["key"] not in withheld()

    def report(original: Wrapper, msg: dict[str, Any], *more: Any, **options: Any) -> None:
        if may_hear(msg):
            original(msg, *more, **options)

    def send_all(original: Wrapper, client_msgs: dict[str, Any], worker_msgs: Any) -> None:
        if client_msgs and withheld():
            kept = ((name, list(filter(may_hear, each))) for name, each in client_msgs.items())
            client_msgs = {name: messages for name, messages in kept if messages}
        original(client_msgs, worker_msgs)

    wrappers: dict[str, Wrapper] = {
        "client_releases_keys": release,
        "report": report,
        "send_all": send_all,
        "valid_workers": workers_for,
        "is_rootish": is_rootish,
        "request_remove_replicas": remove_replicas,
        "delete_worker_data": delete,
        "gather": gather,
        "retire_workers": retire,
        "adaptive_target": target,
        "_clear_task_state": flushed,
        "_create_taskstate_from_graph": submit,
        "_task_to_msg": describe,
    }
    for name, wrapper in wrappers.items():
        patches.wrap_method(scheduler, name, wrapper)
    patches.wrap_entry(scheduler.stream_handlers, "task-finished", finished)
    patches.wrap_entry(scheduler.stream_handlers, "cancel-keys", flushed)
    patches.wrap_entry(scheduler.stream_handlers, "client-releases-keys", release)
    patches.add_entry(scheduler.handlers, "coded_permit", permit)
    patches.filter_log("distributed.scheduler", _is_worth_logging)
    patches.silence_calls("_answer")


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Return False for Dask's warning that a resubmitted task differs from our edit of it."""
    return not str(record.msg).startswith("Detected different `run_spec` for key ('coded-")
