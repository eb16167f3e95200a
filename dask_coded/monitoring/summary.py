"""This module puts a `Status` into sentences and tables, which the text and the HTML share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from dask_coded.monitoring.record import (
    BAD_STATES,
    WORKER_STATES,
    BackupTotals,
    Status,
    StoredStatus,
    WorkerStatus,
)
from dask_coded.text import amount, counted, duration, table

EXPLANATIONS = {
    "healthy": "healthy again",
    "late": "late: one of its tasks is overdue",
    "slow": "slow: its tasks are long overdue, or it gets little processor time",
    "paused": "paused, for lack of memory or to retire",
    "frozen": "frozen: its heartbeats have stopped",
}
_MOST_ROWS, _MOST_NAMED = 30, 3


class Verdict(NamedTuple):
    """A Verdict answers one of an operator's questions."""

    topic: str
    tone: str  # "good", "warn" or "bad"
    headline: str
    detail: str = ""


class Table(NamedTuple):
    """A Table has a title, and rows in which one column holds a state."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    hidden: int  # further rows


def text(status: Status) -> str:
    """Return the record for a terminal."""
    lines = [f"{x.topic}: {x.headline}. {x.detail}".rstrip() for x in verdicts(status)]
    for each in tables(status):
        lines += ["", each.title, table([each.header, *each.rows], left=len(each.header))]
        if each.hidden:
            lines.append(more(each))
    return "\n".join([*lines, "", footer(status)])


def verdicts(status: Status) -> list[Verdict]:
    """Return the answers to: which machine is bad, is the data safe, and do jobs go on?"""
    return [_of_workers(status), _of_data(status.stored), _of_jobs(status)]


def _of_workers(status: Status) -> Verdict:
    counts, total = Counter(each.state for each in status.workers), len(status.workers)
    retired = f"{counted(status.retired, 'worker')} retired so far." if status.retired else ""
    if counts["healthy"] == total:
        headline = f"{total:,} of {total:,} healthy" if total else "None has joined"
        noted = sum(bool(each.note) for each in status.workers)
        detail = f"{noted:,} cannot run backups. {retired}".rstrip() if noted else retired
        return Verdict("Workers", "good" if total and not noted else "warn", headline, detail)
    headline = ", ".join(f"{counts[x]:,} {x}" for x in WORKER_STATES[:-1] if counts[x])
    bad = Counter(each.host for each in status.workers if each.state in BAD_STATES)
    sizes = Counter(each.host for each in status.workers) if bad else bad
    hosts = [f"{host} ({count} of {sizes[host]})" for host, count in bad.most_common(_MOST_NAMED)]
    if len(bad) > _MOST_NAMED:
        hosts.append(counted(len(bad) - _MOST_NAMED, "more host"))
    detail = f"Bad workers are on {', '.join(hosts)}. {retired}".rstrip() if bad else retired
    return Verdict("Workers", "bad" if bad else "warn", f"{headline}, of {total:,}", detail)


def _of_data(stored: Sequence[StoredStatus]) -> Verdict:
    if not stored:
        return Verdict("Stored data", "good", "None is stored")
    size = f"{amount(sum(each.nbytes for each in stored))} in {counted(len(stored), 'collection')}."
    worst = stored[0]
    if worst.state == "safe":
        spare = counted(min(each.can_lose for each in stored), "worker")
        return Verdict("Stored data", "good", f"Safe, and can lose {spare}", size)
    count = sum(each.state == worst.state for each in stored)
    headline = f"{count:,} of {len(stored):,} {worst.state}"
    if worst.state == "unreadable":
        return Verdict("Stored data", "bad", headline, f"Too many workers are away. {size}")
    if worst.is_at_risk:
        spare = counted(min(x.can_lose for x in stored if x.state != "storing"), "more worker")
        size = f"Nothing is lost, and the weakest can lose {spare}. {size}"
    return Verdict("Stored data", "warn", headline, size)


def _of_jobs(status: Status) -> Verdict:
    if clients := {each.client for each in status.waits}:
        headline = f"{counted(len(clients), 'client')} waiting for a bad worker"
        return Verdict("Jobs", "bad", headline, backups(status.backups))
    headline = "All are protected" if status.protects_all else "Protected on request"
    return Verdict("Jobs", "good", headline, backups(status.backups))


def backups(totals: BackupTotals) -> str:
    """Return the totals of backups as a sentence."""
    cost = f" ({duration(totals.wasted_seconds)})" if totals.wasted else ""
    return (
        f"{counted(totals.started, 'backup')} started, {totals.won:,} won, "
        f"{totals.wasted:,} wasted{cost}."
    )


def condition(stored: StoredStatus) -> str:
    """Return a collection's state and tolerance, as the end of a sentence."""
    if stored.can_lose < 0:
        return f"{stored.state}: too many of its workers are frozen or gone"
    spare = counted(stored.can_lose, "worker")
    return f"{stored.state}: it can lose {spare}, and was stored to outlive {stored.tolerance}"


def tables(status: Status) -> Iterator[Table]:
    """Yield the tables that have rows. Each has its gravest rows first."""
    now = status.time
    unusual = [x for x in status.workers if x.state != "healthy" or x.note or x.backups]
    unusual.sort(key=_gravity)
    parts: list[tuple[str, str, Sequence[Sequence[str]], int]] = [
        (
            "Workers to look at",
            "name, address, state, since, backups, note",
            [
                (x.name, x.address, x.state, _since(x.since, now), f"{x.backups:,}", x.note)
                for x in unusual[:_MOST_ROWS]
            ],
            len(unusual),
        ),
        (
            "Jobs that wait",
            "client, worker, since, tasks, such as, why it cannot run again",
            [
                (
                    *(x.client, x.worker, _since(x.since, now), f"{x.tasks:,}", x.task),
                    f"{x.function} {x.reason}",
                )
                for x in status.waits[:_MOST_ROWS]
            ],
            len(status.waits),
        ),
        (
            "Stored data",
            "name, owner, state, size, can lose, in place",
            [_stored_row(each) for each in status.stored[:_MOST_ROWS]],
            len(status.stored),
        ),
    ]
    for title, header, rows, total in parts:
        if rows:
            yield Table(title, header.split(", "), rows, total - len(rows))


def _gravity(worker: WorkerStatus) -> tuple[int, int, float]:
    return WORKER_STATES.index(worker.state), -worker.backups, worker.since


def _stored_row(stored: StoredStatus) -> Sequence[str]:
    return (
        stored.name,
        ", ".join(stored.owners),
        stored.state,
        amount(stored.nbytes),
        f"{max(0, stored.can_lose)} of {counted(stored.tolerance, 'worker')}",
        f"{stored.pieces - stored.missing:,} of {counted(stored.pieces, 'piece')}",
    )


def more(found: Table) -> str:
    """Return the line that stands for a table's hidden rows."""
    return f"{found.hidden:,} more: see `dask coded status --json`."


def footer(status: Status) -> str:
    """Return the record's time and the scheduler's versions."""
    versions = ", ".join(f"{name} {version}" for name, version in status.versions.items())
    zone = datetime.fromtimestamp(status.time).astimezone()
    return f"As of {zone:%Y-%m-%d %H:%M:%S %Z}. The scheduler has {versions}."


def clock(moment: float) -> str:
    """Return the local time of day at a Unix time."""
    return f"{datetime.fromtimestamp(moment):%H:%M:%S}"


def _since(moment: float, now: float) -> str:
    age = max(0.0, now - moment)
    return f"{clock(moment)} ({f'{age:.0f} s' if age < 100 else duration(age)})"
