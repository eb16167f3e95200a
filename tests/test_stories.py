"""A few of the stories that ``python -m benchmarks.chaos`` plays by the thousand."""

import pytest

from tests.support import clusters
from tests.support.stories import storing
from tests.support.stories.drawing import WORKERS, draw
from tests.support.stories.playing import judge


@pytest.mark.parametrize("first", [0, 100])
@pytest.mark.filterwarnings("ignore::dask_coded.CodedWarning")
def test_we_finish_whatever_plain_dask_does(first):
    with clusters.cluster(WORKERS) as cluster:
        outcomes = [judge(cluster, draw(seed)) for seed in range(first, first + 4)]
    assert any(ours.struck for _, ours in outcomes)


@pytest.mark.filterwarnings("ignore::dask_coded.CodedWarning")
def test_stored_data_keeps_its_bytes_through_any_story():
    with clusters.cluster(storing.WORKERS) as cluster:
        events = [storing.play(cluster, seed) for seed in range(3)]
    assert all(events)
