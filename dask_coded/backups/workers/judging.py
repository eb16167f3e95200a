"""The rules that give a worker its phase. They depend on times alone, and not on a scheduler."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeVar

Worker = TypeVar("Worker")

_SHORTEST_PROBATION, _LONGEST_PROBATION = 2.0, 32.0
_LEEWAY = 3.0


class WorkerPhase(IntEnum):
    """How a worker is doing, from the best to the worst."""

    HEALTHY = 0
    LATE = 1
    SLOW = 2
    PAUSED = 3
    FROZEN = 4


HEALTHY, LATE, SLOW, PAUSED, FROZEN = WorkerPhase


class Limits(NamedTuple):
    """The settings `coded.patience` and `coded.silence`, in seconds."""

    patience: float
    silence: float

    @property
    def grace(self) -> float:
        """The seconds after which imports, a spill or the GIL no longer explain a delay."""
        return 10 * self.silence


class Signs(NamedTuple):
    silent: bool = False
    paused: bool = False
    pace: WorkerPhase = WorkerPhase.HEALTHY  # what its tasks' times alone would make it


class Pulse(NamedTuple):
    """How a worker's process ran between its last two heartbeats."""

    seconds: float
    turn: float  # of its event loop, in seconds
    cpu: float  # as a share of one core


def typical(durations: Sequence[float]) -> float | None:
    """Return the upper quartile: tasks of one kind differ, and the shortest finish first."""
    return sorted(durations)[len(durations) * 3 // 4] if durations else None


def leeway(busy_share: float) -> float:
    """Return how many usual times a task may take. It is less once backups find idle workers."""
    return _LEEWAY if busy_share > 0.25 else _LEEWAY / 2


def pace(stalled: float, usual: float, patience: float, leeway: float = _LEEWAY) -> WorkerPhase:
    """Return the phase of a worker that has finished nothing for ``stalled`` seconds."""
    if stalled > 5 * patience + 4 * usual:
        return WorkerPhase.SLOW
    return WorkerPhase.LATE if stalled > patience + leeway * usual else WorkerPhase.HEALTHY


def starved(pulses: Mapping[Worker, Pulse], patience: float) -> set[Worker]:
    """Return the workers whose event loop turns slowly though they use little processor time.

    This shows before any task does.
    """
    usual = statistics.median_low(each.turn for each in pulses.values()) if pulses else 0
    return {
        worker
        for worker, (seconds, turn, cpu) in pulses.items()
        if turn > 3 * usual and cpu < 0.15 and seconds > 3 * patience
    }


@dataclass
class WorkerRecord:
    """A worker's phase. A late one stays so for a probation, which doubles with each relapse."""

    phase: WorkerPhase = WorkerPhase.HEALTHY
    since: float = 0.0
    until: float = -float("inf")
    probation: float = _SHORTEST_PROBATION

    def observe(self, signs: Signs, now: float) -> None:
        if signs.silent or signs.paused:
            self._become(FROZEN if signs.silent else PAUSED, now)
            return
        if self.phase >= PAUSED:
            self._become(HEALTHY, now)
        if signs.pace:
            if now >= self.until:
                relapsed = now < self.until + _LONGEST_PROBATION
                longer = min(2 * self.probation, _LONGEST_PROBATION)
                self.probation = longer if relapsed else _SHORTEST_PROBATION
            self.until = now + self.probation
            self._become(max(self.phase, signs.pace), now)
        elif now >= self.until:
            self._become(HEALTHY, now)

    def finished_on_time(self, now: float) -> None:
        if self.phase is WorkerPhase.LATE:
            self.until, self.probation = min(self.until, now), _SHORTEST_PROBATION / 2

    def _become(self, phase: WorkerPhase, now: float) -> None:
        if phase is not self.phase:
            self.phase, self.since = phase, now
