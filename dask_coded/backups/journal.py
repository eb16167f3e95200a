"""The journal records the latest jobs. Its size is bounded, however long the scheduler lives."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from dask.typing import Key

_JOBS, _RUNS_OF_A_JOB, _INCIDENTS = 64, 5000, 1000
_LEAST_SHARE = 0.3  # of the cluster's work meanwhile, such as loading its operands


class Run(NamedTuple):
    """A Run is one task's time on one worker."""

    key: Any
    worker: str
    start: float
    stop: float
    outcome: str  # "done", "used" by a decode, or "abandoned"
    is_product: bool


class Incident(NamedTuple):
    """An Incident is a change in the state of the worker with this address."""

    time: float
    worker: str
    what: str  # "late", "slow", "frozen", "lost", "recovered", or "unwatched" between jobs


class TrainingSample(NamedTuple):
    """A client gets these features back with its job's time, once so many products are used."""

    products: int
    features: Any


class Origin(NamedTuple):
    """An Origin is the id of a job's client, and the token of its `protect` block if it has one."""

    client: str = ""
    block: str = ""


class Rescue(NamedTuple):
    """A Rescue is a backup of a task that has ended."""

    key: Any
    worker: str  # that the first attempt, or its result, was on
    stop: float
    won: bool
    was_frozen: bool
    seconds: float  # if it won, the first attempt's so far; and else its own


@dataclass
class Job:
    """A Job is the tasks that one call built, or that were protected together."""

    started: float
    finished: float
    client: str = ""
    block: str = ""  # the token of the `protect` block that it began in, or else its own
    predicted_seconds: float | None = None
    outline: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    runs: dict[tuple[Key, str], Run] = field(default_factory=dict)
    rescues: deque[Rescue] = field(default_factory=lambda: deque(maxlen=_RUNS_OF_A_JOB))
    worked: float = 0.0  # seconds of its tasks
    wasted: float = 0.0  # and of their backups that lost
    sample: TrainingSample | None = None
    busy: tuple[float, float] = (0.0, 0.0)  # the journal's, when it started and finished

    def note(self, rescue: Rescue) -> None:
        self.rescues.append(rescue)
        self.wasted += 0 if rescue.won else rescue.seconds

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


class History(NamedTuple):
    """A History is the part of the journal that a client gets for a report."""

    jobs: list[Job]
    incidents: list[Incident]
    names: dict[str, str]  # of the workers, by address
    now: float


def _name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) and key else key)


def token_of(key: Any) -> str:
    """Return the hash at the end of a key's name, which the tasks of one call share."""
    return _name(key).rpartition("-")[2]


def kind_of(key: Any) -> str | None:
    """Return the kind of one of our tasks, such as "multiply", or None for any other task."""
    prefix, _, kind = _name(key).rpartition("-")[0].partition("-")
    return kind if prefix == "coded" else None


class Journal:
    """The Journal holds the latest jobs, the workers' incidents, and the totals of backups."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        # A block's tasks keep its job, with its account of waste, after it has left the latest.
        self._blocks = WeakValueDictionary[str, Job]()
        self.incidents: deque[Incident] = deque(maxlen=_INCIDENTS)
        self.busy = 0.0  # seconds of all tasks that have finished while we watched
        self.names: dict[str, str] = {}  # of the workers and of those that left lately, by address
        self.held_up = Counter[str]()  # backups that have ended, by the worker that caused them
        self.won, self.lost, self.wasted = 0, 0, 0.0  # of all backups; the last is in seconds
        self._departed: deque[str] = deque()
        self._origins: dict[str, Origin] = {}  # by the tokens of jobs that may be yet to open

    def worker_joined(self, address: str, name: object) -> None:
        self.names[address] = str(name)
        if address in self._departed:
            self._departed.remove(address)

    def worker_left(self, address: str) -> None:
        """Keep the worker's name for as long as an incident may mention it."""
        self.held_up.pop(address, None)
        self._departed.append(address)
        if len(self._departed) > _INCIDENTS:
            self.names.pop(self._departed.popleft(), None)

    def count(self, rescue: Rescue) -> None:
        """Add a backup that has ended to the totals."""
        if rescue.won:
            self.won += 1
        else:
            self.lost += 1
            self.wasted += rescue.seconds
        if rescue.worker in self.names and rescue.worker not in self._departed:
            self.held_up[rescue.worker] += 1

    def submitted(self, token: str, origin: Origin) -> None:
        """Note where the tasks with this token come from."""
        self._origins.pop(token, None)
        self._origins[token] = origin
        if len(self._origins) > _INCIDENTS:
            del self._origins[next(iter(self._origins))]

    def latest(self, count: int) -> list[Job]:
        """Return the latest jobs. All that began in one `protect` block count as one."""
        blocks = list(dict.fromkeys(job.block for job in reversed(self.jobs.values())))[:count]
        return [job for job in self.jobs.values() if job.block in blocks]

    def job(self, key: Key, now: float) -> Job:
        """Return the job of one of our tasks."""
        return self.named(token_of(key), now)

    def open(self, key: Key, role: Any, now: float) -> Job:
        """Return a task's job, with the prediction and outline that the task's ``role`` holds."""
        job = self.job(key, now)
        job.predicted_seconds = role.predicted_seconds
        job.outline, job.sample = role.outline, role.sample
        return job

    def named(self, token: str, now: float) -> Job:
        """Return the job with this token. A new one takes the place of the oldest."""
        if token not in self.jobs:
            if len(self.jobs) == _JOBS:
                del self.jobs[next(iter(self.jobs))]
            client, block = self._origins.get(token, Origin())
            self.jobs[token] = Job(now, now, client, block or token, busy=(self.busy, self.busy))
        return self.jobs[token]

    def credit(self, job: Job, run: Run) -> None:
        job.record(run)
        job.worked += (run.stop - run.start) * (run.outcome != "abandoned")
        job.busy = job.busy[0], self.busy

    def training_samples(self, under_way: Collection[str]) -> list[tuple[Any, float]]:
        """Return, once, the features and seconds of each job that has ended undisturbed."""
        found = []
        for token, job in self.jobs.items():
            if job.sample and token not in under_way and job.counts["used"] >= job.sample.products:
                share = min(1, job.worked / max(job.busy[1] - job.busy[0], 1e-9))
                if self._was_calm(job) and share >= _LEAST_SHARE and job.finished > job.started:
                    found.append((job.sample.features, share * (job.finished - job.started)))
                job.sample = None
        return found

    def _was_calm(self, job: Job) -> bool:
        before = {x.worker: x.what for x in self.incidents if x.time < job.started}
        during = {x.what for x in self.incidents if job.started <= x.time <= job.finished}
        return not ({"slow", "frozen"} & {*before.values(), *during} or "lost" in during)

    def protected(self, token: str, client: str, now: float) -> Job:
        """Return the job of a block that has submitted another graph, and make it the latest."""
        job = self._blocks.setdefault(token, self.named(token, now))
        del self.jobs[token]
        self.jobs[token], job.client = job, client
        return job

    def forget(self, token: str) -> None:
        """Drop a job that is about to be computed anew."""
        self.jobs.pop(token, None)
