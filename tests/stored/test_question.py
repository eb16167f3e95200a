"""Whom a product without tasks asks, and which answers it takes."""

from dask_coded import Code
from dask_coded.backups.workers.phases import WorkerPhase
from dask_coded.coding.decoding import Goal
from dask_coded.coding.quorum import Quorum
from dask_coded.matmul.any_k.tile_state import Prospect
from dask_coded.stored.passes.question import Round

QUORUM = Quorum(Goal(Code(3, 1, 1, 5), "left"))
FIRST = QUORUM.order[0]


def prospects(round_, phases=()):
    phases = dict(phases)
    return {
        slot: Prospect(phases.get(slot, WorkerPhase.HEALTHY), round_.progress(slot))
        for slot in range(5)
    }


def test_as_few_as_decode_are_asked_once_whatever_the_turn():
    for turn in range(5):
        round_ = Round(QUORUM, is_joint=False, turn=turn)
        assert len(round_.review(prospects(round_), 0)) == 3
        assert round_.review(prospects(round_), 1) == []


def test_one_spare_slot_stands_in_for_a_late_one():
    round_ = Round(QUORUM, is_joint=False)
    first, *rest = round_.review(prospects(round_), 0)
    round_.answered.update(dict.fromkeys(rest, 0.01))
    assert (round_.late(0.02, 0.1, None), round_.late(1, 0.1, None)) == ([], [first])
    late = {FIRST: WorkerPhase.LATE}
    assert round_.result(prospects(round_, late)) is None
    (spare,) = round_.review(prospects(round_, late), 1)
    round_.answered[spare] = 0.01
    assert set(round_.result(prospects(round_, late))) == {*rest, spare}


def test_joint_answers_count_only_with_those_that_were_asked_together():
    round_ = Round(QUORUM, is_joint=True)
    first, *rest = round_.review(prospects(round_), 0)
    round_.answered.update(dict.fromkeys(rest, 0.01))
    again = round_.review(prospects(round_, {FIRST: WorkerPhase.LATE}), 1)
    assert len(again) == 3
    round_.answered[again[-1]] = 0.01
    assert round_.result(prospects(round_)) is None
    round_.answered[first] = 2
    assert set(round_.result(prospects(round_))) == {first, *rest}


def test_too_many_frozen_holders_leave_it_to_tasks():
    round_ = Round(QUORUM, is_joint=False)
    assert round_.review(prospects(round_, dict.fromkeys(range(3), WorkerPhase.FROZEN)), 0) is None
