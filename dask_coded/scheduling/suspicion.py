"""How far a worker is trusted. Plain functions of what was seen, and of the time."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

Worker = TypeVar("Worker")

_SHORTEST_PROBATION, _LONGEST_PROBATION = 2.0, 32.0


class Standing(IntEnum):
    TRUSTED = 0
    DOUBTED = 1  # its products get backups
    SLOW = 2  # it gets only the work that no other can do
    SILENT = 3  # nothing waits for it


def typical(durations: Sequence[float]) -> float | None:
    """The upper quartile: tasks of one kind differ, and the first to finish are the shortest."""
    return sorted(durations)[len(durations) * 3 // 4] if durations else None


def by_task_time(stalled: float, usual: float, patience: float) -> Standing:
    """For a worker that has finished nothing for ``stalled`` seconds."""
    if stalled > 5 * patience + 4 * usual:
        return Standing.SLOW
    return Standing.DOUBTED if stalled > patience + 2 * usual else Standing.TRUSTED


def is_silent(lag: float, allowed: float, reruns: int = 0) -> bool:
    """A task that holds the GIL silences each worker that tries it, so each try gets longer."""
    return lag > allowed * 4**reruns


def starved(loops: Mapping[Worker, tuple[float, float]]) -> set[Worker]:
    """Those whose event loop turns slowly though they use little processor time.

    ``loops`` has each one's seconds a turn and per cent of a core. This shows before any task does.
    """
    usual = statistics.median_low(turn for turn, _ in loops.values()) if loops else 0
    return {worker for worker, (turn, cpu) in loops.items() if turn > 3 * usual > 0 and cpu < 15}


@dataclass
class Probation:
    """A late worker stays in doubt for a while, and twice as long after each relapse."""

    verdict: Standing = Standing.TRUSTED
    until: float = -float("inf")
    length: float = _SHORTEST_PROBATION

    def standing(self, now: float) -> Standing:
        return self.verdict if now < self.until else Standing.TRUSTED

    def accuse(self, verdict: Standing, now: float) -> None:
        if now >= self.until:
            relapsed = now < self.until + _LONGEST_PROBATION
            self.length = (
                min(2 * self.length, _LONGEST_PROBATION) if relapsed else _SHORTEST_PROBATION
            )
        self.verdict, self.until = max(verdict, self.standing(now)), now + self.length

    def acquit(self, now: float) -> None:
        self.until, self.length = min(self.until, now), _SHORTEST_PROBATION / 2
