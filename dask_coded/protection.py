"""`protect`: backups for any Dask job.

Each graph that a client submits under it is marked by an annotation, which the plugin reads.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import dask
from dask.core import flatten
from distributed import Client

from dask_coded import settings
from dask_coded.errors import warn
from dask_coded.scheduling import queries
from dask_coded.scheduling.adapter.client import annotate_submissions, steer_scatters
from dask_coded.scheduling.roles import EXEMPT, PROTECTED


@dataclass(eq=False)
class _Block:
    client: Client | None = None  # whose jobs count, from whatever thread they come
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    was_used: bool = False


_innermost = ContextVar[_Block | None]("block", default=None)
_open: list[_Block] = []
_program = _Block()  # of the setting
_lock, _preferred = threading.Lock(), contextlib.ExitStack()


@contextlib.contextmanager
def protect() -> Iterator[None]:
    """Give every Dask job that starts inside backups, so that no slow or frozen worker stalls it.

    A late task gets a second attempt beside it, and data on a frozen worker is computed again. So
    **a task may run twice at once**. Actors, peer-to-peer shuffles and tasks that are tied to
    workers get no backups, nor do those under ``dask.annotate(coded_backups=False)``.

    It covers the current client's jobs from any thread, until they end. `report` shows the backups.

    Warns
    -----
    CodedWarning
        If there is no cluster, or a job waits for data that cannot be computed again.

    Examples
    --------
    >>> import dask.array as da
    >>> import dask_coded as dc
    >>> local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(n_workers=2, processes=False, **local), dc.protect():
    ...     print(da.ones(10, chunks=2).sum().compute())
    10.0
    """
    block = _Block(queries.current_client())
    if block.client:
        queries.prepare(block.client, again=True)
    outer = _innermost.get()
    _innermost.set(block)
    with _lock:  # blocks of several threads may overlap
        _open.append(block)
        _prefer()
    try:
        yield
    finally:
        with _lock:
            _open.remove(block)
            if not (_open or settings.protect()):
                _preferred.close()
        _innermost.set(outer)  # `reset` fails if a generator ends the block in another thread
    if not (block.client or block.was_used):
        warn("No job in this block ran on a cluster, so none was protected. Start a Client first.")


def _block_of(client: Client) -> _Block | None:
    block = _innermost.get() or next((x for x in _open[::-1] if x.client is client), None)
    return block or (_program if settings.protect() else None)


def _scatter_targets(client: Client) -> list[str] | None:
    """A solver may scatter in each iteration, and would soon pick a frozen worker."""
    return queries.unfrozen(client) if _block_of(client) else None


def _annotations(client: Client) -> dict[str, str]:
    if not (block := _block_of(client)):
        return {}
    queries.prepare(client)
    block.was_used = True
    return {PROTECTED: block.token}


def _prefer() -> None:
    """Peer-to-peer rechunks and shuffles need every worker."""
    _keep_exemptions()
    for name in "array.rechunk.method", "dataframe.shuffle.method":
        if not dask.config.get(name, None):
            _preferred.enter_context(dask.config.set({name: "tasks"}))


@functools.cache
def _keep_exemptions() -> None:
    from dask.array import Array

    Array.__dask_optimize__ = _Optimizer(vars(Array)["__dask_optimize__"])


@dataclass
class _Optimizer:
    """That of dask arrays. The scheduler runs it, so it is ours only while jobs are protected."""

    theirs: Any

    def __get__(self, array: Any, kind: type) -> Any:
        is_ours = (_open or settings.protect()) and "array_optimize" not in dask.config.config
        return _optimized if is_ours else self.theirs.__get__(array, kind)


def _optimized(graph: Any, keys: Any, **options: Any) -> Any:
    """Dask's fusion of single tasks drops annotations, and so would drop an exemption."""
    from dask.array import optimize
    from dask.blockwise import optimize_blockwise

    layers = getattr(graph, "layers", {}).values()
    if not any(EXEMPT in (layer.annotations or {}) for layer in layers):
        return optimize(graph, keys, **options)
    keys = set(flatten(keys if isinstance(keys, list | set) else [keys]))
    return optimize_blockwise(graph, keys).cull(keys)


annotate_submissions(_annotations)
steer_scatters(_scatter_targets)
if settings.protect():
    _prefer()
elif "dask.array" in sys.modules:  # the setting may come later
    _keep_exemptions()
