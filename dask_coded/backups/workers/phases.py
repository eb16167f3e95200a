"""The phases of a worker, a tile and a chunk's shards, and every transition between them."""

from __future__ import annotations

from enum import Enum, IntEnum, auto
from typing import Any, TypeVar


class WorkerPhase(IntEnum):
    """From the best to the worst."""

    HEALTHY = 0
    LATE = 1
    SLOW = 2
    PAUSED = 3  # for memory, or to retire. It runs nothing new, but hands out its data
    FROZEN = 4


class TilePhase(Enum):
    RESTING = auto()  # nobody waits for it
    WAITING = auto()  # for its inputs
    READY = auto()  # it waits for room
    MULTIPLYING = auto()
    DECODING = auto()


class ChunkPhase(Enum):
    LAZY = auto()  # its shards are tasks like any other
    PERSISTING = auto()
    STORED = auto()  # cut off from its source: a lost shard is rebuilt from the others


class Event(Enum):
    OVERDUE = auto()
    STALLED = auto()
    CLEARED = auto()
    PAUSED = auto()
    RESUMED = auto()
    SILENT = auto()
    HEARD = auto()

    WANTED = auto()
    FED = auto()
    ADMITTED = auto()
    COMPLETE = auto()  # enough products have arrived, or all shards
    LOST = auto()
    UNWANTED = auto()  # done, failed or cancelled


_W, _T, _C = WorkerPhase, TilePhase, ChunkPhase

TRANSITIONS: dict[tuple[Enum, Event], Any] = {
    (_W.HEALTHY, Event.OVERDUE): _W.LATE,
    **{(phase, Event.STALLED): _W.SLOW for phase in (_W.HEALTHY, _W.LATE)},
    **{(phase, Event.CLEARED): _W.HEALTHY for phase in (_W.LATE, _W.SLOW)},
    **{(phase, Event.PAUSED): _W.PAUSED for phase in _W if phase < _W.PAUSED},
    (_W.PAUSED, Event.RESUMED): _W.HEALTHY,
    **{(phase, Event.SILENT): _W.FROZEN for phase in _W if phase < _W.FROZEN},
    (_W.FROZEN, Event.HEARD): _W.HEALTHY,
    #
    (_T.RESTING, Event.WANTED): _T.WAITING,
    (_T.WAITING, Event.FED): _T.READY,
    (_T.READY, Event.ADMITTED): _T.MULTIPLYING,
    (_T.MULTIPLYING, Event.COMPLETE): _T.DECODING,
    (_T.DECODING, Event.LOST): _T.MULTIPLYING,
    **{(phase, Event.UNWANTED): _T.RESTING for phase in _T if phase is not _T.RESTING},
    #
    (_C.LAZY, Event.WANTED): _C.PERSISTING,
    (_C.PERSISTING, Event.UNWANTED): _C.LAZY,
    (_C.PERSISTING, Event.COMPLETE): _C.STORED,
}

Phase = TypeVar("Phase", WorkerPhase, TilePhase, ChunkPhase)


def after(phase: Phase, event: Event) -> Phase:
    """An event that the table does not list for this phase changes nothing."""
    return TRANSITIONS.get((phase, event), phase)
