"""Start as few of a tile's products as will do, and decode from the first that arrive."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from dask_coded.backups.workers.judging import WorkerPhase
from dask_coded.coding.quorum import Quorum

# After this many fresh starts, a decode is left to say that its inputs keep changing.
_RESTARTS = 3


class TilePhase(Enum):
    RESTING = auto()  # nobody waits for it
    WAITING = auto()  # for its inputs
    READY = auto()  # it waits for room
    MULTIPLYING = auto()
    DECODING = auto()


class Event(Enum):
    WANTED = auto()
    INPUTS_READY = auto()
    ADMITTED = auto()
    LOST = auto()  # a product that it was to decode from
    UNWANTED = auto()  # done, failed or cancelled


_TRANSITIONS = {
    (TilePhase.RESTING, Event.WANTED): TilePhase.WAITING,
    (TilePhase.WAITING, Event.INPUTS_READY): TilePhase.READY,
    (TilePhase.READY, Event.ADMITTED): TilePhase.MULTIPLYING,
    (TilePhase.DECODING, Event.LOST): TilePhase.MULTIPLYING,
    **{(phase, Event.UNWANTED): TilePhase.RESTING for phase in TilePhase},
}


class Progress(IntEnum):
    DONE = 0
    STARTED = 1
    SPARE = 2


class ProductStatus(NamedTuple):
    """The state of a product that may yet be used. A lesser status is a better one."""

    phase: WorkerPhase  # of the worker that it depends on
    progress: Progress
    load: float = 0.0
    repair_error: float = 0.0
    input_checksum: Hashable = None  # of the inputs that it was made from; () if they were at odds


class Verb(Enum):
    OPEN = auto()  # keep the shards that it reads
    QUEUE = auto()
    START = auto()
    BACK_UP = auto()  # start, in place of one that is late or lost
    STOP = auto()
    BIND = auto()  # let the decode run, on these products
    UNBIND = auto()
    RESTART = auto()  # drop all that was made from the inputs
    FAIL = auto()
    CLOSE = auto()


class Instruction(NamedTuple):
    verb: Verb
    slots: tuple[int, ...] = ()


@dataclass(eq=False)
class TileState:
    quorum: Quorum
    turn: int = 0
    phase: TilePhase = TilePhase.RESTING
    started: set[int] = field(default_factory=set)
    chosen: tuple[int, ...] = ()  # the slots that it waits for, or decodes from
    blocked: bool = False  # it cannot do without a frozen worker
    launches: int = 0
    restarts: int = 0

    def handle(self, event: Event) -> list[Instruction]:
        before, self.phase = self.phase, _TRANSITIONS.get((self.phase, event), self.phase)
        if self.phase is before:
            return []
        unbind = [Instruction(Verb.UNBIND, self.chosen)] if before is TilePhase.DECODING else []
        if event is Event.UNWANTED:
            self.chosen, self.blocked, self.launches, self.restarts = (), False, 0, 0
            return [*unbind, self._stop(self.started), Instruction(Verb.CLOSE)]
        verbs = {Event.WANTED: Verb.OPEN, Event.INPUTS_READY: Verb.QUEUE}
        return [Instruction(verbs[event])] if event in verbs else unbind

    def review(self, statuses: Mapping[int, ProductStatus]) -> list[Instruction]:
        """Return what to do next, given the status of each product that has not failed."""
        if self.phase is not TilePhase.MULTIPLYING:
            return []
        slots = ranked(self.quorum, statuses, self.turn)
        usable = [slot for slot in slots if statuses[slot].phase is not WorkerPhase.FROZEN]
        arrived = [slot for slot in usable if statuses[slot].progress is Progress.DONE]
        if chosen := enough(self.quorum, statuses, arrived):
            return self._decode(chosen, statuses)
        chosen = enough(self.quorum, statuses, slots)
        if chosen is None:
            return [Instruction(Verb.FAIL, tuple(slots))]
        self.chosen, self.blocked = tuple(chosen), not set(chosen) <= set(usable)
        count, instructions = len(chosen), []
        for slot in chosen:
            if slot in usable and slot not in self.started:
                verb = Verb.START if self.launches < count else Verb.BACK_UP
                instructions.append(Instruction(verb, (slot,)))
                self.started.add(slot)
                self.launches += 1
        return instructions

    def _decode(self, slots: list[int], statuses: Mapping[int, ProductStatus]) -> list[Instruction]:
        input_checksums = {statuses[slot].input_checksum for slot in slots}
        if (len(input_checksums) > 1 or () in input_checksums) and self.restarts < _RESTARTS:
            self.restarts, self.chosen = self.restarts + 1, ()
            return [self._stop(self.started), Instruction(Verb.RESTART)]
        self.phase = TilePhase.DECODING
        self.chosen, self.blocked = tuple(slots), False
        return [Instruction(Verb.BIND, self.chosen), self._stop(self.started - set(slots))]

    def _stop(self, slots: set[int]) -> Instruction:
        self.started = self.started - slots
        return Instruction(Verb.STOP, tuple(slots))

    def validate(self) -> None:
        if self.phase is TilePhase.DECODING:
            assert self.quorum.accepts(self.chosen)
            assert self.started <= set(self.chosen)
        elif self.phase is not TilePhase.MULTIPLYING:
            assert not any((self.started, self.chosen, self.blocked))


def ranked(quorum: Quorum, statuses: Mapping[int, ProductStatus], turn: int) -> list[int]:
    """Return the slots from the most to the least promising. Equals take turns between tiles."""
    order = quorum.order
    start = turn * quorum.fewest % len(order)
    slots = [slot for slot in order[start:] + order[:start] if slot in statuses]
    return sorted(slots, key=lambda slot: statuses[slot][:3])


def enough(
    quorum: Quorum, statuses: Mapping[int, ProductStatus], slots: list[int]
) -> list[int] | None:
    """Return the shortest prefix of the ranked ``slots`` that decodes, or None if none does."""

    def decodes(some: list[int]) -> bool:
        return quorum.accepts(some, max(statuses[slot].repair_error for slot in some))

    prefixes = (slots[:count] for count in range(quorum.fewest, len(slots) + 1))
    return next(filter(decodes, prefixes), None)
