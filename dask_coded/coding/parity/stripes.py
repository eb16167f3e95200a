"""Lay stripes over chunks of any number and size.

All the bytes are set end to end on a tape, worker by worker, and the tape is cut into K equal rows.
No worker has more than a row's length, so the K bytes of any column lie on K different workers.
A stripe is a run of columns.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dask_coded.coding.quorum import Tolerance

Worker = Any  # it has a `host`

WIDEST = 14  # pieces of data. More would save little memory, and a rebuild reads them all
LONGEST_PIECE_BYTES = 2**24  # a worker holds a few while it makes parity
_SHORTEST_STRIP, _LONGEST_STRIP = 64, 2**18


class Span(NamedTuple):
    """A range of a chunk's bytes."""

    chunk: Any
    start: int
    stop: int


class Concatenation:
    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = tuple(spans)
        self.offsets = [0, *itertools.accumulate(each.stop - each.start for each in self.spans)]

    def __len__(self) -> int:
        return self.offsets[-1]

    def cut(self, start: int, stop: int) -> Iterator[Span]:
        """Yield the spans that lie between two offsets, as far as there are any."""
        first = bisect.bisect_right(self.offsets, start) - 1
        for index in range(first, min(bisect.bisect_left(self.offsets, stop), len(self.spans))):
            span = self.spans[index]
            shift = span.start - self.offsets[index]
            yield Span(span.chunk, max(span.start, start + shift), min(span.stop, stop + shift))


@dataclass(frozen=True, eq=False)
class Stripe:
    """A set of data pieces that each lie on one worker, and the workers for their parity."""

    data: tuple[Concatenation, ...]
    parity: tuple[Worker, ...]
    strip: int  # bytes that are coded together, and so can only be rebuilt together


def attainable(workers: Collection[Worker], asked: Tolerance) -> Tolerance:
    """Return as much of a tolerance as these workers can give."""
    hosts = {worker.host for worker in workers}
    return Tolerance(
        max(0, min(asked.workers, len(workers) - 1)), max(0, min(asked.hosts, len(hosts) - 1))
    )


def shape(usable: Sequence[Worker], asked: Tolerance) -> tuple[int, int]:
    """Return how many pieces of data, and of parity, a full stripe has on these workers."""
    domain_of, spare = _domains(usable, (), attainable(usable, asked))
    return min(WIDEST, len(set(domain_of.values())) - spare), spare


def lay_out(
    chunks: Mapping[Worker, Sequence[tuple[Any, int]]],
    usable: Sequence[Worker],
    asked: Tolerance,
    loads: Counter[Worker],
    unit: int = 1,
) -> list[Stripe]:
    """Return stripes over each worker's ``chunks``, which are given with their sizes.

    Parity goes to the ``usable`` workers with the least ``loads``, and is added to those. Each cut
    is at a multiple of ``unit``, which every size must be.
    """
    domain_of, spare = _domains(usable, chunks, attainable(usable, asked))
    if not spare:
        return []
    holders = sorted(chunks, key=domain_of.__getitem__)
    line = Concatenation(
        Span(chunk, 0, size) for worker in holders for chunk, size in chunks[worker]
    )
    sizes = [sum(size for _, size in chunks[worker]) for worker in holders]
    edges, by_domain = list(itertools.accumulate(sizes)), Counter[Hashable]()
    for worker, size in zip(holders, sizes):
        by_domain[domain_of[worker]] += size
    width, _ = shape(usable, asked)
    length = max(-(-len(line) // (width * unit)) * unit, *by_domain.values())
    usual, stripes = statistics.median(span.stop for span in line.spans), []
    for start, stop in _columns(edges, length, unit):
        starts = range(start, len(line), length)
        taken = {domain_of[holders[bisect.bisect_right(edges, each)]] for each in starts}
        parity = _least_loaded(usable, domain_of, taken, spare, loads)
        loads.update(dict.fromkeys(parity, stop - start))
        data = tuple(Concatenation(line.cut(each, each + stop - start)) for each in starts)
        stripes.append(Stripe(data, parity, _strip(min(usual, stop - start))))
    return stripes


def _domains(
    usable: Sequence[Worker], others: Iterable[Worker], tolerance: Tolerance
) -> tuple[dict[Worker, Any], int]:
    """Return groups of workers that each get one piece of a stripe at most, and its parity count.

    As a rule each worker is a group. If whole hosts may fail, each host has only a few.
    """
    workers = list(dict.fromkeys([*usable, *others]))
    if not tolerance.hosts:
        return {worker: number for number, worker in enumerate(workers)}, tolerance.workers
    sizes = Counter(worker.host for worker in usable)
    share = max(1, -(-tolerance.workers // tolerance.hosts))
    while sum(min(share, size) for size in sizes.values()) <= tolerance.workers:
        share += 1
    ranks = defaultdict[str, Iterator[int]](itertools.count)
    domain_of = {x: (x.host, next(ranks[x.host]) % min(share, sizes[x.host] or 1)) for x in workers}
    largest = sum(min(share, size) for _, size in sizes.most_common(tolerance.hosts))
    return domain_of, max(tolerance.workers, largest)


def _columns(edges: Sequence[int], length: int, unit: int) -> Iterator[tuple[int, int]]:
    """Yield runs of columns that are short enough, and in which no row passes to another worker."""
    longest = max(1, LONGEST_PIECE_BYTES // unit) * unit
    for start, stop in itertools.pairwise(sorted({0, length, *(edge % length for edge in edges)})):
        yield from itertools.pairwise([*range(start, stop, longest), stop])


def _least_loaded(
    usable: Sequence[Worker],
    domain_of: Mapping[Worker, Hashable],
    taken: set[Hashable],
    count: int,
    loads: Counter[Worker],
) -> tuple[Worker, ...]:
    best: dict[Hashable, Worker] = {}
    for worker in usable:
        domain = domain_of[worker]
        if domain not in taken and loads[worker] < loads[best.setdefault(domain, worker)]:
            best[domain] = worker
    return tuple(heapq.nsmallest(count, best.values(), key=loads.__getitem__))


def _strip(size: float) -> int:
    """Return a strip that is small beside ranges of this size, so that padding costs little."""
    return min(max(_SHORTEST_STRIP, 1 << int(size // 32).bit_length()), _LONGEST_STRIP)


def can_lose(places: Iterable[Collection[Hashable]], spare: int) -> int:
    """Return how many places may go, if ``spare`` pieces may. ``places`` lists each piece's."""
    pieces = Counter(itertools.chain.from_iterable(places))
    worst = itertools.accumulate(count for _, count in pieces.most_common())
    return sum(lost <= spare for lost in worst) if spare >= 0 else -1
