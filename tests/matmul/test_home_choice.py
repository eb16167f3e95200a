"""Where shards belong, as workers come, go and falter."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from dask_coded.backups.workers.judging import WorkerPhase
from dask_coded.matmul.any_k.home_choice import Candidate, HomeRequest, choose

HEALTHY, LATE, SLOW, PAUSED, FROZEN = WorkerPhase


def workers(count, per_host=1):
    return {f"w{number}": Candidate(f"host-{number // per_host}") for number in range(count)}


def request(shards, spare=0, stragglers=0, **options):
    def shortfall(homes):
        loads = sorted(Counter(homes.values()).values(), reverse=True)
        lost = [shards - len(homes) + sum(loads[: count + 1]) for count in range(stragglers)]
        return sum(each > spare for each in lost)

    return HomeRequest(shards, shortfall, **options)


def test_shards_spread_evenly_with_neighbours_on_different_hosts():
    cluster = workers(6, per_host=2)
    homes = choose({}, cluster, request(12))
    assert set(Counter(homes.values()).values()) == {2}
    assert all(cluster[homes[slot]] != cluster[homes[slot + 1]] for slot in range(11))


def test_only_the_slots_of_a_lost_worker_move():
    cluster = workers(5)
    before = choose({}, cluster, request(4))
    del cluster[before[1]]
    assert choose(before, cluster, request(4)) == {**before, 1: "w4"}


def test_newcomers_relieve_crowded_workers_and_others_only_for_tolerance():
    homes, cluster = choose({}, workers(4), request(8)), workers(8)
    assert choose(homes, cluster, request(8, 2, 1)) == homes
    assert len(set(choose(homes, cluster, request(8, 2, 2)).values())) == 8
    cluster["w7"] = cluster["w7"]._replace(is_new=True)
    assert "w7" in choose(homes, cluster, request(8, 2, 1)).values()


def test_a_frozen_worker_is_waited_for_only_if_none_can_stand_in():
    def homes(count, **state):
        cluster = workers(count) | {"w0": Candidate("host-0", FROZEN, **state)}
        first = choose({}, workers(count), request(4))
        return choose(first, cluster, request(4, 1, 1, owed=range(4))).values()

    assert "w0" not in homes(5)
    assert "w0" in homes(4)
    assert "w0" not in homes(4, given_up=True)


_CANDIDATES = st.builds(
    Candidate,
    st.sampled_from("abc"),
    st.sampled_from(WorkerPhase),
    allowed=st.sampled_from([True] * 4 + [False]),
    is_new=st.booleans(),
    given_up=st.just(False),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.integers(2, 8),
    st.integers(1, 2),
    st.lists(
        st.tuples(
            st.dictionaries(st.sampled_from([f"w{n}" for n in range(10)]), _CANDIDATES, min_size=1),
            st.sets(st.integers(0, 7)),
        ),
        max_size=6,
    ),
)
def test_after_any_changes_the_tolerance_is_the_best_that_the_workers_allow(shards, spare, history):
    homes = {}
    for cluster, owed in history:
        asked = request(shards, spare, spare, owed=owed)
        homes = choose(homes, cluster, asked)
        allowed = [name for name, each in cluster.items() if each.allowed]
        assert set(homes.values()) <= set(allowed)
        if allowed:
            dealt = {slot: allowed[slot % len(allowed)] for slot in range(shards)}
            assert len(homes) == shards
            assert asked.shortfall(homes) <= asked.shortfall(dealt)
            settled = {name: each._replace(is_new=False) for name, each in cluster.items()}
            again = choose(homes, settled, asked)
            assert asked.shortfall(again) <= asked.shortfall(homes)
            if not owed and not asked.shortfall(homes):
                assert again == homes
