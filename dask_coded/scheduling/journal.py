"""What happened in the latest jobs. Its size is bounded, however long the scheduler lives."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dask.typing import Key

_JOBS, _RUNS_OF_A_JOB, _INCIDENTS = 64, 5000, 1000


class Run(NamedTuple):
    key: Any
    worker: str
    start: float
    stop: float
    outcome: str  # "done", "used" by a decode, or "abandoned"
    is_product: bool


class Incident(NamedTuple):
    time: float
    worker: str
    what: str  # "late", "slow", "frozen", "lost", "recovered", or "unwatched" between jobs


@dataclass
class Job:
    """The tasks that one call built."""

    started: float
    finished: float
    predicted_seconds: float | None = None
    outline: str = ""
    stored: Any = None  # the name of the shards that it multiplies
    counts: Counter[str] = field(default_factory=Counter)
    runs: dict[tuple[Key, str], Run] = field(default_factory=dict)

    def record(self, run: Run) -> None:
        self.finished = max(self.finished, run.stop)
        if len(self.runs) < _RUNS_OF_A_JOB:
            self.runs[run.key, run.worker] = run
        else:
            self.counts["omitted"] += 1

    def mark_used(self, key: Key, worker: str) -> None:
        self.counts["used"] += 1
        if run := self.runs.get((key, worker)):
            self.runs[key, worker] = run._replace(outcome="used")


def token_of(key: Any) -> str:
    return str(key[0]).rpartition("-")[2]


def kind_of(key: Any) -> str | None:
    """Such as "multiply", for the keys of our tasks."""
    prefix, _, kind = str(key[0]).rpartition("-")[0].partition("-")
    return kind if prefix == "coded" else None


class Journal:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.incidents: deque[Incident] = deque(maxlen=_INCIDENTS)

    def job(self, key: Key, now: float) -> Job:
        token = token_of(key)
        if token not in self.jobs:
            if len(self.jobs) == _JOBS:
                del self.jobs[next(iter(self.jobs))]
            self.jobs[token] = Job(now, now)
        return self.jobs[token]

    def forget(self, key: Key) -> None:
        """The job is about to be computed anew."""
        self.jobs.pop(token_of(key), None)
