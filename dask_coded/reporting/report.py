"""This module holds `report`, which sums up what the scheduler's journal knows of some jobs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import dask
from tlz import groupby

from dask_coded.backups.journal import History, Incident, Job, Rescue, Run, kind_of, token_of
from dask_coded.coding.code import whole_number
from dask_coded.errors import CodedTypeError, CodedValueError
from dask_coded.plugin import queries
from dask_coded.reporting import tables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class WorkerReport:
    """A WorkerReport gives one worker's part in a job.

    Attributes
    ----------
    used, unused : int
        Its products that were decoded, and those that came too late or never.
    busy_seconds : float
        The time of the coded tasks that it finished.
    events : tuple of (float, str)
        When, in seconds from the start, it was found "late", "slow", "frozen", "lost" or
        "recovered". What was known beforehand has the time 0.
    name : str
        The name that its operator gave it, or else its address.

    Examples
    --------
    >>> WorkerReport(used=0, unused=1, busy_seconds=0.0, events=((1.5, "frozen"),)).events[0]
    (1.5, 'frozen')
    """

    used: int
    unused: int
    busy_seconds: float
    events: tuple[tuple[float, str], ...]
    name: str = ""


@dataclass(frozen=True)
class JobReport:
    """A JobReport says who ran one of a report's jobs, and when.

    Attributes
    ----------
    client : str
        The id of the client that submitted it. That holds the ``name`` given to `Client`.
    started : datetime.datetime
        When it reached the scheduler, by the scheduler's clock, in the local time zone.
    seconds : float

    Examples
    --------
    >>> JobReport("Client-ada-1f", datetime(2026, 1, 5, 9, 30).astimezone(), 2.5).started.hour
    9
    """

    client: str
    started: datetime
    seconds: float


@dataclass(frozen=True)
class BackupReport:
    """A BackupReport gives the outcome of a second attempt at a task.

    Attributes
    ----------
    task : key
    worker : str
        The address of the worker that held the task up.
    won : bool
        Whether its result was used.
    seconds : float
        An estimate. If it lost, its thread's time, which was wasted. If it won, the time saved: for
        as long as the worker has stayed frozen since, or else as long again as the task had taken.

    Examples
    --------
    >>> BackupReport(("sum-1", 0), "tcp://127.0.0.1:4000", won=True, seconds=2.5).won
    True
    """

    task: Any
    worker: str
    won: bool
    seconds: float


@dataclass(frozen=True, repr=False)
class Report:
    """A Report tells what happened in a job. Print it, show it in a notebook, or `plot` it.

    Attributes
    ----------
    seconds : float
        From the job's arrival at the scheduler to its last coded task.
    predicted_seconds : float or None
        The plan's time, which leaves out loading the operands. None for jobs that need no
        plan, such as `CodedArray.matvec`.
    started, used, backups : int
        How many products were started, how many were decoded, and how many of those that were
        started stood in for a product that was late or lost. In a job that is no product,
        ``backups`` counts those of tasks.
    workers : dict of str to WorkerReport
        By address. Each has its worker's name.
    task_backups : tuple of BackupReport
        Each second attempt at one of our tasks or a protected one.
    jobs : tuple of JobReport
        The client and the clock time of each job that the report covers.
    """

    seconds: float
    predicted_seconds: float | None
    started: int
    used: int
    backups: int
    workers: dict[str, WorkerReport]
    _runs: tuple[Run, ...] = field(compare=False)  # with times from the start
    _omitted: int = 0  # runs that the journal had no room for
    _outline: str = ""  # of the tasks, if all the jobs had the same
    task_backups: tuple[BackupReport, ...] = ()
    jobs: tuple[JobReport, ...] = ()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each worker's tasks along time, on ``ax`` or a new figure. Needs matplotlib."""
        from dask_coded.reporting import timeline

        return timeline.draw(self, ax)

    def __repr__(self) -> str:
        return tables.text(self)

    def _repr_html_(self) -> str:
        return tables.html(self)


def report(result: Any = None, *, last: int = 1) -> Report:
    """Return which workers lagged or were lost in a job, what was done, and how long it took.

    Parameters
    ----------
    result : Dask collection, optional
        One that has been computed or persisted on the current cluster. The report covers all the
        coded products in its graph.
    last : int
        With no ``result``, cover this many of the scheduler's latest jobs, such as a solver's
        products. All that a block of `protect` runs is one job. The scheduler remembers only the
        latest 64 products, passes and blocks, of all clients, so a long fit shows its end.

    Returns
    -------
    Report

    Examples
    --------
    >>> import numpy as np
    >>> from distributed import Client
    >>> import dask_coded as dc
    >>> local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(n_workers=3, processes=False, **local):
    ...     c = dc.coded_matmul(np.eye(4), np.eye(4), code=dc.Code(2, 1, 1, 3), chunks=-1)
    ...     _ = c.compute()
    ...     dc.report(c).used
    2
    """
    last = whole_number("last", last, least=1)
    if result is not None and not dask.is_dask_collection(result):
        raise CodedTypeError(
            f"A {type(result).__name__} does not say which job made it. Pass the lazy array that "
            "you computed, or nothing for the latest job."
        )
    client = queries.current_client()
    if client is None:
        raise CodedValueError("Only a cluster keeps a record of jobs. Start a distributed Client.")
    tokens = (
        None
        if result is None
        else _tokens((getattr(result, "_shards", None) or result).__dask_graph__())
    )
    history = queries.history(client, tokens, last)
    if not history.jobs:
        raise CodedValueError(
            "The scheduler remembers no such coded job. Compute the result first. If it was "
            "persisted, pass the array from before `persist`, or nothing for the latest job."
        )
    return _summarise(history)


def _tokens(graph: Any) -> set[str]:
    keys = [(name,) for name in graph.layers] if hasattr(graph, "layers") else graph
    # Persisted shards are only the job's operand.
    return {token_of(key) for key in keys if kind_of(key) in ("multiply", "decode", "sum")} or {
        token_of(key) for key in keys if kind_of(key) in ("shard", "chunk")
    }


def _summarise(history: History) -> Report:
    jobs, incidents, names, now = history
    start, end = min(job.started for job in jobs), max(job.finished for job in jobs)
    counts = sum((job.counts for job in jobs), Counter[str]())
    products = [job for job in jobs if job.outline] or jobs
    predictions = [job.predicted_seconds for job in products if job.predicted_seconds is not None]
    runs = tuple(
        run._replace(start=max(0.0, run.start - start), stop=max(0.0, run.stop - start))
        for job in jobs
        for run in job.runs.values()
    )
    events, by_worker = _events(incidents, start, end), defaultdict(list)
    for run in runs:
        by_worker[run.worker].append(run)
    by_block = groupby(attrgetter("block"), sorted(jobs, key=attrgetter("started")))
    return Report(
        seconds=end - start,
        predicted_seconds=sum(predictions) if len(predictions) == len(products) else None,
        started=counts["started"] + counts["backups"],
        used=counts["used"],
        backups=sum(map(_backups_of, jobs)),
        workers={
            address: _worker(
                names.get(address, address), by_worker[address], events.get(address, [])
            )
            for address in sorted(by_worker.keys() | events.keys())
        },
        _runs=runs,
        _omitted=counts["omitted"],
        _outline=products[0].outline * (len({job.outline for job in products}) == 1),
        task_backups=tuple(_backup(each, incidents, now) for job in jobs for each in job.rescues),
        jobs=tuple(map(_job, by_block.values())),
    )


def _job(parts: Sequence[Job]) -> JobReport:
    """Return the report of one job, or of all that began in one block of `protect`."""
    first, end = parts[0], max(part.finished for part in parts)
    started = datetime.fromtimestamp(first.started).astimezone()
    return JobReport(first.client, started, end - first.started)


def _backups_of(job: Job) -> int:
    """Return the backups of a job's products or, if it is no product, those of its tasks."""
    return job.counts["backups"] + (0 if job.outline else len(job.rescues))


def _backup(rescue: Rescue, incidents: Iterable[Incident], now: float) -> BackupReport:
    seconds = rescue.seconds
    if rescue.won and rescue.was_frozen:
        news = (x.time for x in incidents if x.worker == rescue.worker and x.time > rescue.stop)
        seconds = max(0.0, min(news, default=now) - rescue.stop)
    return BackupReport(rescue.key, rescue.worker, rescue.won, seconds)


def _events(
    incidents: Iterable[Incident], start: float, end: float
) -> dict[str, list[tuple[float, str]]]:
    events: dict[str, list[tuple[float, str]]] = {}
    for time, worker, what in incidents:
        if time <= start:
            events[worker] = [(0.0, what)] * (what in ("late", "slow", "frozen"))
        elif time <= end and what != "unwatched":
            events.setdefault(worker, []).append((time - start, what))
    return {worker: found for worker, found in events.items() if found}


def _worker(name: str, runs: Sequence[Run], events: Sequence[tuple[float, str]]) -> WorkerReport:
    products = [run.outcome for run in runs if run.is_product]
    busy = sum(run.stop - run.start for run in runs if run.outcome != "abandoned")
    used = products.count("used")
    return WorkerReport(used, len(products) - used, busy, tuple(events), name)
