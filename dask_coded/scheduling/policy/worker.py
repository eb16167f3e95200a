"""How a worker is judged."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from dask_coded.scheduling.policy.phases import Event, WorkerPhase, after

Worker = TypeVar("Worker")

_SHORTEST_PROBATION, _LONGEST_PROBATION = 2.0, 32.0


class Limits(NamedTuple):
    """The settings of these names, in seconds."""

    patience: float
    silence: float

    @property
    def grace(self) -> float:
        """For longer than imports, a spill or the GIL usually hold a worker up."""
        return 10 * self.silence


class Signs(NamedTuple):
    silent: bool = False
    paused: bool = False
    pace: WorkerPhase = WorkerPhase.HEALTHY  # what its tasks' times alone would make it


def typical(durations: Sequence[float]) -> float | None:
    """The upper quartile: tasks of one kind differ, and the first to finish are the shortest."""
    return sorted(durations)[len(durations) * 3 // 4] if durations else None


def pace(stalled: float, usual: float, patience: float) -> WorkerPhase:
    """Of a worker that has finished nothing for ``stalled`` seconds."""
    if stalled > 5 * patience + 4 * usual:
        return WorkerPhase.SLOW
    return WorkerPhase.LATE if stalled > patience + 3 * usual else WorkerPhase.HEALTHY


def starved(loops: Mapping[Worker, tuple[float, float]]) -> set[Worker]:
    """Those whose event loop turns slowly though they use little processor time.

    ``loops`` has each one's seconds a turn and per cent of a core. This shows before any task does.
    """
    usual = statistics.median_low(turn for turn, _ in loops.values()) if loops else 0
    return {worker for worker, (turn, cpu) in loops.items() if turn > 3 * usual > 0 and cpu < 15}


@dataclass
class Record:
    """A late worker stays so for a probation, which doubles with each relapse."""

    phase: WorkerPhase = WorkerPhase.HEALTHY
    since: float = 0.0
    until: float = -float("inf")
    probation: float = _SHORTEST_PROBATION

    def observe(self, signs: Signs, now: float) -> None:
        self._on(Event.SILENT if signs.silent else Event.HEARD, now)
        self._on(Event.PAUSED if signs.paused else Event.RESUMED, now)
        if signs.pace and self.phase < WorkerPhase.PAUSED:
            if now >= self.until:
                relapsed = now < self.until + _LONGEST_PROBATION
                longer = min(2 * self.probation, _LONGEST_PROBATION)
                self.probation = longer if relapsed else _SHORTEST_PROBATION
            self.until = now + self.probation
            self._on(Event.STALLED if signs.pace is WorkerPhase.SLOW else Event.OVERDUE, now)
        elif now >= self.until:
            self._on(Event.CLEARED, now)

    def finished_on_time(self, now: float) -> None:
        if self.phase is WorkerPhase.LATE:
            self.until, self.probation = min(self.until, now), _SHORTEST_PROBATION / 2

    def _on(self, event: Event, now: float) -> None:
        if (phase := after(self.phase, event)) is not self.phase:
            self.phase, self.since = phase, now
