"""Regrouping chunks."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from dask_coded.planning.sizes import Axis, Cluster

CHUNKS = st.lists(st.integers(0, 40), min_size=1, max_size=20).map(tuple)


def edges(chunks):
    return set(itertools.accumulate(chunks))


@given(CHUNKS, st.integers(1, 100))
def test_regrouping_keeps_the_length_and_the_limit(chunks, size):
    new = Axis(chunks).regrouped(size)
    assert sum(new) == sum(chunks)
    assert max(new) <= size
    assert 0 not in new or new == (0,)
    if size >= max(chunks):
        assert edges(new) <= edges(chunks)


@given(CHUNKS, st.integers(40, 200), st.integers(40, 200))
def test_pieces_make_up_the_regrouped_chunks(chunks, size, piece):
    nested = Axis(chunks).nested(size, piece)
    assert tuple(map(sum, nested)) == Axis(chunks).regrouped(size)
    assert max(map(max, nested)) <= piece


def test_more_workers_bring_cores_and_fewer_leave_hosts_behind():
    cluster = Cluster(workers=8, threads=2, cores=16, memory=1e9, hosts=4)
    assert (cluster.resized(16).cores, cluster.resized(16).hosts) == (32, 8)
    assert cluster.resized(2).hosts == 1
