from collections import Counter

from dask_coded.scheduling.seating import Seating


def hosts(count, per_host=1):
    return {f"worker-{number}": f"host-{number // per_host}" for number in range(count)}


def seated(shards, workers):
    seating = Seating(0, set(workers))
    seating.fill(list(range(shards)), workers)
    return seating


def test_shards_spread_evenly_with_neighbours_on_different_hosts():
    workers = hosts(6, per_host=2)
    seats = seated(12, workers).seats
    assert set(Counter(seats.values()).values()) == {2}
    assert all(workers[seats[slot]] != workers[seats[slot + 1]] for slot in range(11))


def test_only_the_slots_of_a_lost_worker_move():
    workers = hosts(5)
    seating = seated(4, workers)
    before = dict(seating.seats)
    del workers[before[1]]
    seating.fill(list(range(4)), workers)
    assert seating.seats == {**before, 1: "worker-4"}


def test_newcomers_relieve_crowded_workers_unless_that_costs_tolerance():
    seating = seated(8, hosts(4))
    seating.welcome(hosts(8), can_lose=lambda seats: -len(set(seats.values())))
    assert len(set(seating.seats.values())) == 4
    seating.welcome(hosts(8), can_lose=lambda seats: 1)
    assert len(set(seating.seats.values())) == 8
