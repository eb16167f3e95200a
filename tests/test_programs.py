"""Random programs against NumPy. `benchmarks.differential` runs many more."""

import pytest

from tests.support import clusters
from tests.support.programs.calls import CALLS
from tests.support.programs.drawing import run


@pytest.mark.parametrize("call", CALLS)
def test_without_a_cluster(call):
    tally = run(5, start=list(CALLS).index(call), calls=[call])
    assert tally[call] >= 2 * tally["programs"] == 10


@pytest.mark.oldest
def test_on_a_cluster():
    with clusters.cluster(4) as cluster:
        assert run(15, cluster=cluster)["programs"] == 15
        cluster.assert_clean()
