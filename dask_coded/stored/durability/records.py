"""What the scheduler remembers of stored data."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dask_coded.backups.restrictions import Restriction
from dask_coded.backups.roles import Keep
from dask_coded.coding.parity import stripes
from dask_coded.coding.parity.packing import Digest
from dask_coded.coding.parity.stripes import Span, Stripe
from dask_coded.coding.quorum import Tolerance
from dask_coded.compat.state import TaskState, WorkerState


@dataclass(eq=False)
class StoredResult:
    """A result that has a home: a chunk, or a block of parity."""

    task: TaskState
    group: Group
    home: WorkerState | None = None  # of the workers that have a copy, the one that counts


@dataclass(eq=False)
class StoredChunk(StoredResult):
    """A stored chunk. It has a ``digest`` from the moment that its first parity is there."""

    digest: Digest | None = None
    source: TaskState | None = None  # an idle copy of the task, which keeps its ancestors known


class SpanLocation(NamedTuple):
    """Where a span of a chunk lies among the stripes."""

    stripe: Stripe
    slot: int
    offset: int
    span: Span


@dataclass(eq=False)
class StripeLayout:
    """Stripes over some chunks, and the blocks of their parity."""

    digests: dict[StoredChunk, Digest]
    blocks: dict[Stripe, list[StoredResult]] = field(default_factory=dict)
    places: dict[StoredChunk, list[SpanLocation]] = field(default_factory=dict)
    unmade: set[StoredResult] = field(default_factory=set)
    workers: set[WorkerState] = field(default_factory=set)  # that have been a home to any of it
    is_invalid: bool = False  # it must be replaced, whatever it seems to tolerate
    tolerance: Tolerance | None = None  # by the homes, until one of them changes

    def all_blocks(self) -> Iterator[StoredResult]:
        return (block for blocks in self.blocks.values() for block in blocks)

    def pieces(self, stripe: Stripe) -> list[list[StoredResult]]:
        """Return, for each slot, the results that its bytes are in."""
        data = [[span.chunk for span in piece.spans] for piece in stripe.data]
        return [*data, *([block] for block in self.blocks[stripe])]

    def can_lose(self, place_of: Callable[[StoredResult], Hashable | None]) -> int:
        """Return how many more workers or hosts may go. ``place_of`` is None for a lost result."""
        worst = []
        for stripe in self.blocks:
            places = [set(map(place_of, piece)) for piece in self.pieces(stripe)]
            left = [each for each in places if None not in each]
            worst.append(stripes.can_lose(left, len(left) - len(stripe.data)))
        if worst:
            return min(worst)
        return -1 if None in map(place_of, self.digests) else 0


@dataclass(eq=False)
class Group:
    """Chunks that were persisted together, and that share stripes."""

    role: Keep
    restriction: Restriction
    patient_until: float  # for workers that are expected
    chunks: set[StoredChunk] = field(default_factory=set)
    unmade: set[StoredChunk] = field(default_factory=set)
    room: Counter[WorkerState] | None = None  # for how many more of the unmade chunks
    layout: StripeLayout | None = None
    next_layout: StripeLayout | None = None  # while its parity is being made
    failures: int = 0  # of layouts in a row
    is_announced: bool = False  # clients have heard that its chunks are done
    told: Tolerance | None = None  # the shortfall that they last heard of
    jobs: list[list[TaskState]] = field(default_factory=list)  # the outputs of those that read it

    def blocks(self) -> Iterator[StoredResult]:
        """Yield the blocks of its parity, without those that are being made."""
        return self.layout.all_blocks() if self.layout else iter(())


def holders_among(awake: set[WorkerState]) -> Callable[[StoredResult], WorkerState | None]:
    """Return a function that gives the one of these workers whose copy of a result counts."""

    @functools.cache
    def holder(stored: StoredResult) -> WorkerState | None:
        readable = awake.intersection(stored.task.who_has or ())
        return stored.home if stored.home in readable else min(readable, key=str, default=None)

    return holder
