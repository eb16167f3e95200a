"""Decide how urgently an attempt needs a backup. The attempt itself always runs on."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from dask_coded.backups.workers.judging import Limits, WorkerPhase

MOST_BACKUPS = 3  # of one task
_WASTED_SHARE = 0.05  # of a protected job's threads and of its time, on tasks that are merely long


class Urgency(IntEnum):
    NONE = 0
    IF_IDLE = 1  # on a thread that has nothing else to do
    NOW = 2  # in its turn, as the task itself would have run


class Attempt(NamedTuple):
    """What is known of a task that runs on a worker, or whose result lies there."""

    phase: WorkerPhase  # the worker's
    away: float  # for how long the worker has been paused or silent
    seconds: float  # since the task was sent
    ours: bool = False  # we know what it does: it is no task of the user's
    brief: bool = False  # its kind ends too soon to be what silences a worker
    executing: bool = False
    has_killed: bool = False  # a worker died while it had this task
    needless: float = 0.0  # the longest that one of its kind took, and still beat its backup
    rank: int = 0  # how many attempts came before it


def urgency_of(attempt: Attempt, limits: Limits) -> Urgency:
    """Return how soon to back up an attempt. Wait longer if the task itself may be the trouble."""
    # A task is the trouble if it is long, holds the GIL, or fills the memory.
    phase, known = attempt.phase, attempt.ours or attempt.brief
    allowed = max(2 * attempt.needless, limits.silence * 4**attempt.rank if attempt.rank else 0)
    if phase is WorkerPhase.HEALTHY or attempt.seconds < allowed:
        return Urgency.NONE
    if phase is WorkerPhase.FROZEN:
        if attempt.away > limits.grace or (attempt.ours if attempt.has_killed else known):
            return Urgency.NOW
    elif phase is WorkerPhase.PAUSED:
        if attempt.executing or attempt.away < (limits.silence if attempt.ours else limits.grace):
            return Urgency.NONE
        return Urgency.IF_IDLE
    elif phase is WorkerPhase.LATE and not attempt.ours:
        return Urgency.NONE
    return Urgency.NONE if attempt.has_killed else Urgency.IF_IDLE


def can_afford(
    wasted: float, worked: float, speculative: int, threads: int, limits: Limits
) -> bool:
    """Return whether a job may have one more backup of a task that is perhaps just long.

    Tasks of one kind can differ a hundredfold, and a backup that loses cannot be stopped.
    """
    has_room = speculative < max(1, _WASTED_SHARE * threads)
    return has_room and wasted < limits.silence + _WASTED_SHARE * worked
