"""What a client asks the scheduler. It never asks workers: a frozen one would not answer."""

from __future__ import annotations

import pickle
import statistics
from collections.abc import Callable, Collection, Sequence
from typing import Any

from dask.base import get_scheduler
from dask.typing import Key
from distributed import Client, Scheduler

from dask_coded.errors import CodedValueError
from dask_coded.scheduling import adapter
from dask_coded.scheduling.journal import Incident, Job, Journal
from dask_coded.scheduling.watchdog import lags


def current_client() -> Client | None:
    """The client that would compute an array now."""
    client = getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) else None


def census(client: Client) -> dict[str, Any] | None:
    """The numbers of workers, threads, cores and hosts, memory and bandwidth, if it can wait."""
    return None if client.asynchronous else _ask(client, _census)


def locate(client: Client, groups: Sequence[Sequence[Key]]) -> list[tuple[dict[int, str], float]]:
    """For each group of shards, the worker of each that can be read now, and the largest drift."""
    return _ask(client, _locate, groups)


def product_seconds(client: Client, name: str) -> float | None:
    """What a product of one of these shards has taken of late."""
    return _ask(client, _product_seconds, name)


def history(
    client: Client, tokens: Collection[str] | None, last: int
) -> tuple[list[Job], list[Incident]]:
    """The jobs with these tokens, or else the ``last`` ones."""
    return _ask(client, _history, tokens, last)


def _ask(client: Client, question: Callable[..., Any], *arguments: Any) -> Any:
    if client.asynchronous:
        raise CodedValueError(
            "This has to ask the scheduler, and an asynchronous client cannot wait for the answer. "
            "Call it from a thread, as in `await asyncio.to_thread(X.health)`."
        )
    return pickle.loads(client.run_on_scheduler(_answer, question, *arguments))


def _answer(question: Callable[..., Any], *arguments: Any, dask_scheduler: Scheduler) -> bytes:
    """As one pickle, because Dask's own encoding turns named tuples into plain ones."""
    return pickle.dumps(question(*arguments, dask_scheduler))


def _responsive(scheduler: Scheduler) -> set[Any]:
    lag, allowed = lags(scheduler)
    return {ws for ws in lag if lag[ws] <= allowed}


def _census(scheduler: Scheduler) -> dict[str, Any]:
    return {**adapter.census(scheduler), "responsive": len(_responsive(scheduler))}


def _locate(groups: Sequence[Sequence[Key]], scheduler: Scheduler) -> Any:
    responsive, found = _responsive(scheduler), []
    for keys in groups:
        shards = enumerate(map(scheduler.tasks.get, keys))
        readable = {slot: ts for slot, ts in shards if ts and responsive & (ts.who_has or set())}
        homes = {
            slot: min(ws.address for ws in ts.who_has & responsive) for slot, ts in readable.items()
        }
        drift = max((adapter.sent_with(ts)[1] for ts in readable.values()), default=0.0)
        found.append((homes, drift))
    return found


def _journal(scheduler: Scheduler) -> Journal:
    return getattr(scheduler.plugins.get(adapter.NAME), "journal", None) or Journal()


def _product_seconds(name: str, scheduler: Scheduler) -> float | None:
    jobs = (job for job in _journal(scheduler).jobs.values() if job.stored == name)
    times = [
        run.stop - run.start for job in jobs for run in job.runs.values() if run.outcome == "used"
    ]
    return statistics.median(times) if times else None


def _history(tokens: Collection[str] | None, last: int, scheduler: Scheduler) -> Any:
    journal = _journal(scheduler)
    tokens = list(journal.jobs)[-last:] if tokens is None else tokens
    return [job for token, job in journal.jobs.items() if token in tokens], list(journal.incidents)
