"""Pauses that last long enough for the plugin to act, and the warnings that it sends meanwhile."""

import contextlib
import warnings

import dask_coded as dc
from tests.support.clusters import until


def stall(cluster, worker):
    """Freeze a worker until the plugin has noticed and done all it would, then wake it."""

    def is_done(scheduler):
        others = (ws for ws in scheduler.workers.values() if ws.address != worker)
        return search < cluster.plugin._next_search and not any(map(_is_helping, others))

    if worker not in cluster.frozen:
        cluster.freeze(worker)
    until(lambda: cluster.phase(worker) == "FROZEN")
    for _ in range(3):
        search = cluster.ask(lambda _: cluster.plugin._next_search)
        until(lambda: cluster.ask(is_done))
    cluster.wake(worker)


def _is_helping(ws):
    """A backup that lacks an input may be waiting for the frozen worker."""
    backups = (ts for ts in ws.processing if ts.prefix.name == "coded-backup")
    return any(ts.dependencies.isdisjoint(ws.needs_what) for ts in backups)


@contextlib.contextmanager
def heard():
    """Collect the text of each `CodedWarning`, from any thread."""
    messages = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", dc.CodedWarning)
        warnings.showwarning = lambda message, kind, *_: (
            messages.append(str(message)) if issubclass(kind, dc.CodedWarning) else None
        )
        yield messages
