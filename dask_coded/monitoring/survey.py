"""This module reads the states of workers, backups and waiting jobs from the plugin."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from dask.utils import key_split

from dask_coded.backups.effects.repeats import Reason
from dask_coded.backups.workers.judging import FROZEN, HEALTHY, PAUSED, WorkerPhase
from dask_coded.backups.workers.watchdog import limits, name_of
from dask_coded.compat import cluster
from dask_coded.compat.state import Status, TaskState, WorkerState
from dask_coded.monitoring.record import BackupTotals, Wait
from dask_coded.text import printable

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin

REASONS = {
    Reason.NO_SOURCE: "comes from scattered data",
    Reason.TIED: "is tied to its worker",
    Reason.SHARED_STATE: "belongs to an actor or a peer-to-peer shuffle",
    Reason.EXEMPT: "is exempt from backups",
    Reason.ACTS: "has an effect",
    Reason.UNKNOWN: "is not declared pure",
    Reason.SNAPSHOT: "has read a source that may have changed",
}


def troubles(plugin: CodedPlugin, now: float, *, trust_clock: bool) -> dict[str, WorkerPhase]:
    """Return the phase of each worker that is not healthy, by address.

    Between jobs the watchdog rests, and heartbeats alone decide. Both go by the freshest heartbeat,
    so only the clock can show that all workers are frozen. A stalled scheduler cannot trust that.
    """
    scheduler, watchdog, allowed = plugin.scheduler, plugin.watchdog, limits()
    workers, interval = scheduler.workers.values(), cluster.heartbeat_interval(scheduler)
    freshest = max([ws.last_seen for ws in workers], default=now)
    if plugin.is_watching:
        found = {ws.address: phase for ws, phase in watchdog.suspects.items()}
    else:
        due, at_work = freshest - interval - allowed.silence, (Status.init, Status.running)
        found = {ws.address: PAUSED for ws in workers if ws.status not in at_work}
        found |= {ws.address: FROZEN for ws in workers if ws.last_seen < due}
    if trust_clock and freshest < now - interval - allowed.grace:
        is_working = watchdog.nannies.has_seen_working
        found |= {ws.address: FROZEN for ws in workers if not is_working(ws, now - allowed.silence)}
    return found


def backups(plugin: CodedPlugin) -> BackupTotals:
    """Return the totals of the backups that have ended or are under way."""
    journal, under_way = plugin.journal, sum(map(len, plugin.backups.of.values()))
    started = journal.won + journal.lost + under_way
    return BackupTotals(started, journal.won, journal.lost, journal.wasted)


def waits(plugin: CodedPlugin) -> tuple[Wait, ...]:
    """Return the jobs that still wait, with one entry for each client, worker and function."""
    found = defaultdict[tuple[str, str, str, str], list[tuple[float, TaskState]]](list)
    for ts, (ws, refusal, clients, since) in plugin.notices.waits.items():
        if _still_waits(plugin, ts, ws):
            function = printable(refusal.function or key_split(refusal.task.key))
            for client in map(printable, clients):
                group = found[client, name_of(ws), function, REASONS[refusal.reason]]
                group.append((since, refusal.task))
    return tuple(
        Wait(*subject, printable(group[0][1].key), len(group), since=group[0][0])
        for subject, group in found.items()
    )


def _still_waits(plugin: CodedPlugin, ts: TaskState, ws: WorkerState) -> bool:
    if plugin.watchdog.phase(ws) is HEALTHY:
        return False
    if ts.processing_on:
        return ts.processing_on is ws
    is_wanted = bool(ts.waiters) or ts in plugin.gathers.wanted
    return is_wanted and ws in (ts.who_has or ()) and plugin.watchdog.reach(ts) is not HEALTHY
