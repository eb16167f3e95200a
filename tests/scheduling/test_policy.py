"""Which products run, decided from their state alone."""

from collections import Counter

import dask_coded as dc
from dask_coded.codes.decoding import Goal
from dask_coded.codes.quorum import Quorum
from dask_coded.scheduling import policy
from dask_coded.scheduling.policy import Progress, Prospect
from dask_coded.scheduling.suspicion import Standing

QUORUM = Quorum(Goal(dc.Code(3, 2, 1, 8)))
PARKED = dict.fromkeys(range(8), Prospect(Standing.TRUSTED, Progress.PARKED))


def chosen(prospects, quorum=QUORUM, turn=0):
    slots = policy.ranked(quorum, prospects, turn)
    count = policy.enough(quorum, prospects, slots)
    return count and set(slots[:count])


def test_tiles_take_turns_round_the_slots():
    uses = Counter(slot for turn in range(4) for slot in chosen(PARKED, turn=turn))
    assert uses == dict.fromkeys(range(8), 3)


def test_what_has_started_is_kept_whatever_the_turn():
    started = dict.fromkeys(range(6), Prospect(Standing.TRUSTED, Progress.STARTED, load=9))
    assert all(chosen(PARKED | started, turn=turn) == set(started) for turn in range(4))


def test_a_worker_in_doubt_is_replaced_by_a_parked_product():
    started = dict.fromkeys(range(6), Prospect(Standing.TRUSTED, Progress.STARTED))
    late = {2: Prospect(Standing.DOUBTED, Progress.STARTED)}
    busy = {6: Prospect(Standing.TRUSTED, Progress.PARKED, load=1)}
    assert chosen(PARKED | started | late | busy) == {0, 1, 3, 4, 5, 7}


def test_a_slow_worker_is_used_before_a_frozen_one():
    standings = Standing.SILENT, Standing.SLOW, Standing.SILENT
    troubled = {slot: Prospect(each, Progress.PARKED) for slot, each in enumerate(standings)}
    assert chosen(PARKED | troubled) == {1, 3, 4, 5, 6, 7}


def test_too_few_products_are_not_enough():
    assert chosen({slot: PARKED[slot] for slot in range(5)}) is None


def test_a_weak_set_waits_for_one_more():
    done = dict.fromkeys(range(6), Prospect(Standing.TRUSTED, Progress.DONE))
    strict = Quorum(QUORUM.goal, headroom=0.99 * QUORUM.goal.amplification(tuple(done)))
    assert len(chosen(PARKED | done)) == 6
    assert len(chosen(PARKED | done, strict)) == 7
