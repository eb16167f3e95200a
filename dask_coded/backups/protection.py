"""This module holds `protect`, which gives backups to any Dask job.

Each graph that a client submits under it is marked by an annotation, which the plugin reads.
"""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from distributed import Client

from dask_coded import settings
from dask_coded.backups.journal import Origin
from dask_coded.backups.roles import BACKUPS, BACKUPS_BY_LAYER, PROTECTED
from dask_coded.compat import internals
from dask_coded.compat.client import (
    annotate_submissions,
    is_only_client,
    layer_annotations,
    steer_scatters,
    steer_shuffles,
)
from dask_coded.errors import CodedTypeError, warn
from dask_coded.plugin import queries


@dataclass(eq=False)
class _Block:
    """A block is one use of `protect`. All the graphs that it covers are one job."""

    client: Client | None = None  # whose jobs count, from whatever thread they come
    pure: bool = False
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    was_used: bool = False


_innermost = ContextVar[_Block | None]("block", default=None)
_open: list[_Block] = []
_program = _Block()  # of the setting


@contextlib.contextmanager
def protect(*, pure: bool = False) -> Iterator[None]:
    """Give every Dask job that starts inside backups, so that no slow or frozen worker stalls it.

    A late task gets a second attempt beside it, and data on a frozen worker is computed again.
    That holds for tasks that are known only to compute a value, such as those of Dask, NumPy and
    pandas. Any other task runs once, and leaves a bad worker only if it has not started there.

    It covers the current client's jobs from any thread, until they end. `report` shows the backups.

    Parameters
    ----------
    pure : bool
        Declare that your own functions in these jobs only compute values, and that the sources of
        their persisted inputs have not changed. Dask's writers, shuffles on disk, collectives and
        tasks that hold a lock still run once.

    Warns
    -----
    CodedWarning
        If there is no cluster, or a job waits for a task that may not run again.

    Examples
    --------
    >>> import dask.array as da
    >>> import dask_coded as dc
    >>> local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(n_workers=2, processes=False, **local), dc.protect():
    ...     print(da.ones(10, chunks=2).sum().compute())
    10.0
    """
    if not isinstance(pure, bool):
        raise CodedTypeError(f"`pure` must be True or False, not {pure!r}.")
    block = _Block(queries.current_client(), pure)
    if block.client:
        queries.prepare(block.client, again=True)
    follow_clients()
    outer = _innermost.get()
    _innermost.set(block)
    _open.append(block)
    try:
        yield
    finally:
        _open.remove(block)
        _innermost.set(outer)  # `reset` fails if a generator ends the block in another thread
    if not (block.client or block.was_used):
        warn("No job in this block ran on a cluster, so none was protected. Start a Client first.")


def _block_of(client: Client) -> _Block | None:
    """Return the block that covers what this thread submits. Another thread's may cover it too."""
    if block := _innermost.get():
        return block
    if block := next((x for x in _open[::-1] if x.client is client), None):
        block.was_used = True
        return replace(block, pure=False)  # its word was for its own thread's functions
    return _program if settings.protect() else None


def origin_of(client: Client) -> Origin:
    """Return what the journal files a job under, if this thread submits it now."""
    block = _block_of(client)
    return Origin(client.id, block.token if block and block is not _program else "")


def _scatter_targets(client: Client) -> list[str] | None:
    """Return the workers that a protected scatter may use, or None if it may use any."""
    return queries.unfrozen(client) if _block_of(client) else None


def _annotations(client: Client, graph: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if by_layer := layer_annotations(graph, BACKUPS):
        found[BACKUPS_BY_LAYER] = by_layer
    if block := _block_of(client):
        queries.prepare(client)
        block.was_used = True
        found[PROTECTED] = block.token, origin_of(client).block, block.pure
    return found


def _avoids_peer_to_peer() -> bool:
    """Return whether a graph that this thread builds now is sure to be protected."""
    if _innermost.get() or settings.protect():
        return True
    return bool(_open) and any(is_only_client(block.client) for block in _open[:])


@functools.cache
def follow_clients() -> None:
    """Begin to mark the graphs that this process submits. The first use of the package does so."""
    if mismatch := internals.of_client():
        warn(f"Only coded products get backups in this process, because {mismatch}.")
        return
    annotate_submissions(_annotations)
    steer_scatters(_scatter_targets)
    steer_shuffles(_avoids_peer_to_peer)
