"""Which products of a tile should run. A plain function of their state."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from dask_coded.scheduling.roles import Quorum
from dask_coded.scheduling.suspicion import Standing


class Progress(IntEnum):
    DONE = 0
    STARTED = 1
    PARKED = 2


class Prospect(NamedTuple):
    """A product that may yet count. Lesser is better."""

    standing: Standing  # of the worker that it depends on
    progress: Progress
    load: float = 0.0
    drift: float = 0.0


def ranked(quorum: Quorum, prospects: Mapping[int, Prospect], turn: int) -> list[int]:
    """Slots from the most to the least promising. Equals take turns from tile to tile."""
    order = quorum.order
    start = turn * quorum.fewest % len(order)
    slots = [slot for slot in order[start:] + order[:start] if slot in prospects]
    return sorted(slots, key=lambda slot: prospects[slot][:3])


def enough(quorum: Quorum, prospects: Mapping[int, Prospect], slots: list[int]) -> int | None:
    """How many of the ranked ``slots`` it takes to decode; None if all of them do not."""
    for count in range(quorum.fewest, len(slots) + 1):
        if quorum.accepts(slots[:count], max(prospects[slot].drift for slot in slots[:count])):
            return count
    return None
