import pytest

from dask_coded.cost.design import most_informative
from dask_coded.cost.model import COLUMNS
from dask_coded.errors import CodedValueError

IDLE = dict.fromkeys(COLUMNS, 0)


@pytest.mark.parametrize(("known", "expected"), [("tasks", 1), ("wire_seconds", 0)])
def test_prefers_the_cost_that_is_not_yet_known(known, expected):
    measured = [IDLE | {known: amount, "seconds": amount / 10} for amount in (8, 9, 11)]
    candidates = [IDLE | {"tasks": 10}, IDLE | {"wire_seconds": 10}]
    assert most_informative(candidates, measured, [1, 1]) == expected


def test_prefers_the_quicker_way_to_learn_the_same():
    assert most_informative([IDLE | {"tasks": 1000}, IDLE | {"tasks": 100}], [], [10, 1]) == 1


def test_repeats_only_when_nothing_else_is_left():
    rows = [IDLE | {"tasks": 1, "seconds": 0.01}, IDLE | {"tasks": 1e4, "seconds": 100}]
    assert most_informative(rows, rows[:1], [0.01, 100]) == 1
    assert most_informative(rows[::-1], rows, [100, 0.01]) == 1


@pytest.mark.parametrize(("candidates", "seconds"), [([], []), ([IDLE], [0]), ([IDLE], [1, 2])])
def test_bad_candidates_are_refused(candidates, seconds):
    with pytest.raises(CodedValueError, match="candidates"):
        most_informative(candidates, [], seconds)
