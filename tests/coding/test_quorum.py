"""Which arrivals are accepted, and how many workers may go."""

import itertools

import numpy as np
import pytest

from dask_coded import AccuracyError, Code, TooFewShardsError
from dask_coded.coding.code import CodeStep, after
from dask_coded.coding.decoding import Goal
from dask_coded.coding.padding import spans
from dask_coded.coding.quorum import Quorum, dealt


def test_a_weak_set_waits_for_one_more_product():
    goal, weak = Goal(Code(12, 1, 1, 16)), tuple(range(12))
    quorum = Quorum(goal, headroom=goal.amplification(weak) / 2)
    assert not quorum.accepts(weak)
    assert isinstance(quorum.refusal(weak), AccuracyError)
    assert quorum.accepts((*weak, 13))
    assert not quorum.accepts((*weak, 13), repair_error=quorum.headroom)
    assert isinstance(quorum.refusal(weak[1:]), TooFewShardsError)


def test_a_singular_set_is_refused_however_large():
    quorum = Quorum(Goal(Code(2, 2, 1, 8), "right"))  # opposite shards are equal up to sign
    assert quorum.accepts({0, 1})
    assert not quorum.accepts({0, 4})


def test_after_a_split_it_matters_which_shards_arrive():
    quorum = Quorum(Goal(after(Code(6, 1, 1, 8), CodeStep("split", "p", 2))))
    assert quorum.accepts(range(12))  # the children of six workers
    assert not quorum.accepts({*range(16)} - {0, 2, 4, 6})
    assert all(map(quorum.accepts, itertools.combinations(range(16), 13)))


def test_every_run_of_the_starting_order_is_well_spread():
    goal = Goal(Code(4, 4, 2, 72))
    order = Quorum(goal).order
    assert sorted(order) == list(range(72))
    runs = (np.roll(order, start)[:33].tolist() for start in range(0, 72, 7))
    assert max(goal.amplification(tuple(sorted(run))) for run in runs) < 20


@pytest.mark.parametrize(
    ("homes", "expected"),
    [
        (dealt(12, 12), 6),
        (dealt(12, 4), 2),
        (dealt(12, 1), 0),
        ({slot: max(slot, 6) for slot in range(12)}, 0),
        (dealt(6, 6), 0),
        (dealt(5, 5), -1),
        ({}, -1),
    ],
)
def test_tolerance_is_counted_in_workers(homes, expected):
    assert Quorum(Goal(Code(3, 2, 1, 12))).can_lose(homes) == expected


def test_sampled_losses_include_the_worst():
    goal = Goal(Code(9, 1, 1, 13))
    worst = max(map(goal.amplification, itertools.combinations(range(13), 9)))
    assert Quorum(goal, worst * 1.01).tolerates(dealt(13, 13), 4)
    assert not Quorum(goal, worst * 0.99).tolerates(dealt(13, 13), 4)


@pytest.mark.parametrize("cuts", [(), (3,), (2, 2), (3, 2, 4), (1, 5)])
def test_padded_blocks_cover_the_axis_once(cuts):
    for length in range(30):
        size, parts = spans(length, cuts)
        blocks = [range(length)[part] for part in parts]
        assert [index for block in blocks for index in block] == list(range(length))
        assert len(blocks) == np.prod(cuts)
        assert size == max(map(len, blocks))
