"""This module defines `Status`, the record of a cluster's state. Its times are Unix times."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

WORKER_STATES = "frozen", "slow", "paused", "late", "healthy"  # from the worst to the best
BAD_STATES = "frozen", "slow"


@dataclass(frozen=True)
class WorkerStatus:
    """A WorkerStatus gives one worker's state."""

    name: str
    address: str
    host: str
    state: str  # one of WORKER_STATES
    since: float
    backups: int  # of tasks and results that it held up
    note: str  # why it cannot run our tasks, or has not been retired

    @property
    def label(self) -> str:
        """The label is the worker's address, after its name if it has one."""
        return self.address if self.name == self.address else f"{self.name} ({self.address})"


@dataclass(frozen=True)
class BackupTotals:
    """BackupTotals counts the second attempts at tasks since the plugin was installed."""

    started: int = 0
    won: int = 0
    wasted: int = 0  # they ended, and their results were not used
    wasted_seconds: float = 0.0


@dataclass(frozen=True)
class Wait:
    """A Wait is a client's job that a bad worker holds up, with tasks that may not run again."""

    client: str
    worker: str  # its label
    function: str
    reason: str
    task: str  # the key of one of the tasks
    tasks: int
    since: float


@dataclass(frozen=True)
class StoredStatus:
    """A StoredStatus gives the state of one stored collection, by its weakest part."""

    name: str
    owners: tuple[str, ...]  # the ids of the clients that hold it
    nbytes: int  # with its parity
    tolerance: int  # how many workers it was asked to outlive
    can_lose: int  # how many more may go now; -1 if too many have gone
    state: str  # "unreadable", "repairing", "degraded", "storing" or "safe"
    pieces: int  # its chunks and blocks of parity, or its shards
    missing: int  # of the pieces, those that are yet to be made, or made again

    @property
    def is_at_risk(self) -> bool:
        """A collection is at risk if it has lost some of the tolerance that was asked for."""
        return self.state not in ("safe", "storing")


@dataclass(frozen=True)
class Change:
    """A Change is one line of the log."""

    time: float
    message: str


@dataclass(frozen=True, repr=False)
class Status:
    """A Status is a cluster's state at one moment. Print it, or show it in a notebook.

    Attributes
    ----------
    time : float
        The scheduler's Unix time when the record was made.
    protects_all : bool
        Whether the scheduler protects the jobs of every client.
    workers : tuple
        Each has a ``name``, ``address``, ``host`` and ``state``: "healthy", "late", "slow",
        "paused" or "frozen". It also has ``since``, the ``backups`` that it caused, and a ``note``.
    backups
        It has the numbers ``started``, ``won`` and ``wasted``, and ``wasted_seconds``.
    waits : tuple
        Each is a job that waits for tasks which may not run again. It has a ``client``, ``worker``,
        ``function``, ``reason``, one ``task``, the number of ``tasks``, and ``since``.
    stored : tuple
        Each collection has a ``name``, ``owners``, ``nbytes``, the ``tolerance`` that was asked
        for, the workers that it ``can_lose`` now, a ``state``, and ``pieces`` and ``missing`` ones.
    retired : int
        How many workers ``coded.retire-after`` has retired.
    changes : tuple
        Each of the latest has a ``time`` and a ``message``. The newest is last.
    versions : dict of str to str
        These are the scheduler's. A worker with another dask-coded says so in its ``note``.

    Examples
    --------
    >>> import dask_coded as dc
    >>> from distributed import Client
    >>> local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(n_workers=1, processes=False, **local):
    ...     dc.status().to_dict()["backups"]
    {'started': 0, 'won': 0, 'wasted': 0, 'wasted_seconds': 0.0}
    """

    time: float
    protects_all: bool
    workers: tuple[WorkerStatus, ...]
    backups: BackupTotals
    waits: tuple[Wait, ...]
    stored: tuple[StoredStatus, ...]
    retired: int
    changes: tuple[Change, ...]
    versions: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        """Return the record as dictionaries and tuples, which `json.dumps` accepts."""
        return asdict(self)

    def __repr__(self) -> str:
        from dask_coded.monitoring import summary

        return summary.text(self)

    def _repr_html_(self) -> str:
        from dask_coded.monitoring import html

        return html.fragment(self)
