"""Which worker should hold each slot of a code. Plain functions of the workers that there are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

Hosts = Mapping[str, str]  # of each worker that may be given a slot


def interleaved(hosts: Hosts, start: int = 0) -> list[str]:
    """The workers in a ring, with neighbours on different hosts where that can be."""
    seen, ranks = Counter[str](), {}
    for worker in sorted(hosts):
        ranks[worker] = seen[hosts[worker]], hosts[worker]
        seen[hosts[worker]] += 1
    ring = sorted(ranks, key=ranks.__getitem__)
    start %= max(1, len(ring))
    return ring[start:] + ring[:start]


@dataclass
class Seating:
    """Seats change only when a worker goes or comes, so that shards stay where they are."""

    start: int  # in the ring of workers
    known: set[str]  # the workers that were there when the seats were dealt
    seats: dict[int, str] = field(default_factory=dict)

    def fill(self, slots: list[int], hosts: Hosts) -> None:
        """Seat those of ``slots`` that have no seat among these workers."""
        vacant = [slot for slot in slots if self.seats.get(slot) not in hosts]
        if not vacant or not hosts:
            return
        for slot in vacant:
            self.known.discard(self.seats.pop(slot, ""))
        ring, loads = interleaved(hosts, self.start), Counter(self.seats.values())
        on_host = Counter(hosts.get(worker) for worker in self.seats.values())
        for slot in vacant:
            worker = min(ring, key=lambda each: (loads[each], on_host[hosts[each]]))
            self.seats[slot] = worker
            loads[worker] += 1
            on_host[hosts[worker]] += 1

    def welcome(self, hosts: Hosts, can_lose: Callable[[Mapping[int, str]], int]) -> None:
        """Let workers that have joined relieve the crowded ones, if that costs no tolerance."""
        newcomers = [
            worker for worker in interleaved(hosts, self.start) if worker not in self.known
        ]
        seats, loads = dict(self.seats), Counter(self.seats.values())
        while newcomers and seats:
            newcomer = min(newcomers, key=loads.__getitem__)
            slot = max(reversed(seats), key=lambda each: loads[seats[each]])
            if loads[seats[slot]] < loads[newcomer] + 2:
                break
            loads[seats[slot]] -= 1
            loads[newcomer] += 1
            seats[slot] = newcomer
        if seats != self.seats and can_lose(seats) >= can_lose(self.seats):
            self.seats = seats
            self.known.update(seats.values())
