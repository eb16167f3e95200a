"""Choose the worker that should hold each slot of a code. A home changes only for a reason."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from dask_coded.backups.workers.judging import WorkerPhase

SlotHomes = dict[int, str]  # in the order in which they were given


class Candidate(NamedTuple):
    """A worker that is not leaving."""

    host: str
    phase: WorkerPhase = WorkerPhase.HEALTHY
    given_up: bool = False  # frozen or paused beyond the grace
    allowed: bool = True  # by the user's `workers=` and `resources=`
    is_new: bool = False  # it joined after the shards were placed


class HomeRequest(NamedTuple):
    shards: int
    shortfall: Callable[[SlotHomes], int]  # how much tolerance they lack there
    owed: Collection[int] = ()  # slots whose homes have yet to be sent a shard
    may_stray: bool = False  # to workers that are not allowed
    start: int = 0  # in the ring of workers


def choose(homes: SlotHomes, workers: Mapping[str, Candidate], request: HomeRequest) -> SlotHomes:
    """Return each slot's home. Wait for stalled workers only if the tolerance needs them.

    So a slow or cold worker gets its own shard, and a frozen one only if none can stand in.
    """
    usable = {name for name, each in workers.items() if not each.given_up}
    allowed = {name for name, each in workers.items() if each.allowed}
    running = {name for name in allowed if workers[name].phase <= WorkerPhase.SLOW}
    awake = {name for name in allowed & usable if workers[name].phase < WorkerPhase.FROZEN}
    # Each has the workers that may be given a slot, keep one that is owed, and keep any other.
    tiers = [(running, awake, allowed), (allowed & usable, allowed & usable, allowed)]
    if request.may_stray:
        tiers.append((usable, usable, set(workers)))
    options: list[tuple[bool, int, int, int, SlotHomes]] = []
    for takers, awaited, holders in tiers:
        kept = {
            slot: home
            for slot, home in homes.items()
            if home in (awaited if takers and slot in request.owed else holders)
        }
        ring = _interleaved({name: workers[name].host for name in takers}, request.start)
        dealt = _spread(_filled(kept, ring, workers, request.shards), ring, workers, request)
        if takers and not request.shortfall(dealt):
            return dealt
        options.append((not takers, -len(dealt), request.shortfall(dealt), len(options), dealt))
    return min(options)[-1]


def _interleaved(hosts: Mapping[str, str], start: int) -> list[str]:
    """Return the workers as a ring, with neighbours on different hosts where possible."""
    seen, ranks = Counter[str](), {}
    for worker in sorted(hosts):
        ranks[worker] = seen[hosts[worker]], hosts[worker]
        seen[hosts[worker]] += 1
    ring = sorted(ranks, key=ranks.__getitem__)
    start %= max(1, len(ring))
    return ring[start:] + ring[:start]


class _Loads:
    def __init__(self, homes: SlotHomes, workers: Mapping[str, Candidate]) -> None:
        self._workers, self._own = workers, Counter(homes.values())
        self._hosts = Counter(workers[home].host for home in homes.values())

    def of(self, worker: str) -> tuple[int, int]:
        return self._own[worker], self._hosts[self._workers[worker].host]

    def add(self, worker: str, count: int) -> None:
        self._own[worker] += count
        self._hosts[self._workers[worker].host] += count


def _filled(
    homes: SlotHomes, ring: list[str], workers: Mapping[str, Candidate], shards: int
) -> SlotHomes:
    homes, loads = dict(homes), _Loads(homes, workers)
    for slot in range(shards if ring else 0):
        if slot not in homes:
            homes[slot] = min(ring, key=loads.of)
            loads.add(homes[slot], 1)
    return homes


def _spread(
    homes: SlotHomes, ring: list[str], workers: Mapping[str, Candidate], request: HomeRequest
) -> SlotHomes:
    """Move slots off crowded workers, to gain tolerance or to use workers that have joined."""
    lacking = request.shortfall(homes)
    takers = ring if lacking else [each for each in ring if workers[each].is_new]
    if not takers or not homes or (request.owed and not lacking):
        return homes
    spread, loads = dict(homes), _Loads(homes, workers)
    while True:
        slot = max(reversed(spread), key=lambda each: loads.of(spread[each]))
        loads.add(spread[slot], -1)
        taker = min(takers, key=loads.of)
        (own, host), (old_own, old_host) = loads.of(taker), loads.of(spread[slot])
        if not (own < old_own or (lacking and own == old_own and host < old_host)):
            return spread if request.shortfall(spread) <= lacking else homes
        del spread[slot]
        spread[slot] = taker
        loads.add(taker, 1)
