"""Decide whether a set of products decodes accurately enough, and how many workers may go."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dask_coded.coding.code import Code, circle
from dask_coded.coding.decoding import Goal
from dask_coded.errors import AccuracyError, CodedError, TooFewShardsError

# Beyond this many ways to lose workers, only the worst kinds of loss are tried.
_EXHAUSTIVE, _SAMPLED = 128, 16
# A try costs shards × threshold², so the longest codes get few. Each decode still checks its own.
_BUDGET = 2**26
_ROUND_NUMBERS = *range(8), *(base << power for power in range(8) for base in (8, 12))


class Tolerance(NamedTuple):
    """The number of workers that may fail, or else the number of whole hosts."""

    workers: int
    hosts: int = 0


@dataclass(frozen=True)
class Quorum:
    """The test of whether a set of slots is enough for a decode.

    ``headroom`` is the error allowed over the rounding error of one product: the largest
    amplification that keeps the promise. A ``repair_error`` is what repairs have added to the
    shards, in the same unit. The shards in ``barred`` slots are damaged.
    """

    goal: Goal
    headroom: float = math.inf
    barred: frozenset[int] = frozenset()

    @property
    def fewest(self) -> int:
        return self.goal.fewest

    @property
    def order(self) -> tuple[int, ...]:
        """The usable slots, ordered so that every run of `fewest` lies evenly round the circle."""
        return tuple(x for x in _spread(self.goal.code, self.fewest) if x not in self.barred)

    def accepts(self, slots: Collection[int], repair_error: float = 0.0) -> bool:
        return self.goal.amplification(tuple(sorted(slots))) + repair_error < self.headroom

    def refusal(self, slots: Collection[int]) -> CodedError:
        """Return the error that says why these slots are not accepted."""
        code = self.goal.code
        needed = self.fewest if self.goal.side else code.threshold
        if len(slots) < needed or not Quorum(self.goal).accepts(slots):
            return TooFewShardsError(len(slots), max(needed, len(slots) + 1))
        return AccuracyError(
            f"The {len(slots)} shards left of {code} cannot give the result within `tol`. "
            "Use a larger `tol`, double precision, or a code with more spare shards."
        )

    def tolerates(
        self, homes: Mapping[int, Hashable], losses: int, repair_error: float = 0.0
    ) -> bool:
        """Return whether the slots, on these workers, survive the loss of any ``losses``."""
        return all(
            self.accepts([slot for slot, home in homes.items() if home not in lost], repair_error)
            for lost in _losses(self.goal.code, homes, losses)
        )

    def can_lose(self, homes: Mapping[int, Hashable], repair_error: float = 0.0) -> int:
        """Return how many workers may go, or -1 if too many have gone. Long codes round down."""
        counts: Sequence[int] = range(len(set(homes.values())))
        if _tries(self.goal.code) < _SAMPLED:
            counts = [count for count in _ROUND_NUMBERS if count in counts]
        kept = bisect.bisect(
            counts, False, key=lambda n: not self.tolerates(homes, n, repair_error)
        )
        return counts[kept - 1] if kept else -1


def can_lose_shards(
    reading: Quorum, multiplying: Quorum, homes: Mapping[int, Hashable], repair_error: float
) -> int:
    """Return how many homes a stored chunk can lose. It is -1 only if the chunk cannot be read."""
    for_products = max(0, multiplying.can_lose(homes, repair_error))
    return min(reading.can_lose(homes, repair_error), for_products)


def dealt(shards: int, workers: int) -> dict[int, int]:
    """Return the worker of each new shard. They are dealt in turn, so neighbours are apart."""
    return {slot: slot % workers for slot in range(shards)}


def _tries(code: Code) -> int:
    return max(1, _BUDGET // (code.shards * code.threshold**2))


def _losses(code: Code, homes: Mapping[int, Hashable], count: int) -> Iterator[set[Hashable]]:
    loads = Counter(homes.values())
    yield {worker for worker, _ in loads.most_common(count)}
    tries = _tries(code)
    if math.comb(len(loads), count) <= min(tries, _EXHAUSTIVE):
        yield from map(set, itertools.combinations(loads, count))
        return
    # Losing neighbouring angles amplifies rounding most.
    ring = [homes[slot] for slot in np.argsort(circle(code).ticks) if slot in homes]
    for start in range(0, len(ring), -(-len(ring) // min(tries, _SAMPLED))):
        yield set(list(dict.fromkeys(ring[start:] + ring[:start]))[:count])


@lru_cache(maxsize=64)
def _spread(code: Code, fewest: int) -> tuple[int, ...]:
    """Stride round the circle, so that the first to start lie evenly, and with a few spares too."""
    count = code.shards
    runs = min(fewest, count), min(fewest + (count - fewest + 5) // 6, count)

    def unevenness(places: np.ndarray) -> float:
        return sum(np.ptp(np.sort(places[:run]) * run / count - np.arange(run)) for run in runs)

    strides = (stride for stride in range(1, count // 2 + 2) if math.gcd(stride, count) == 1)
    places = min((np.arange(count) * stride % count for stride in strides), key=unevenness)
    return tuple(np.argsort(circle(code).ticks)[places].tolist())
