"""Large chunks take turns to send their shards, which bounds the memory of encoding."""

import dask.array as da
import numpy as np
import pytest
from distributed import Event, SchedulerPlugin, wait

import dask_coded as dc
from tests.support import clusters
from tests.support.clusters import PATIENT

SHAPE, CHUNK = (6 * 1024, 2048), (1024, 2048)


class Traffic(SchedulerPlugin):
    """The most chunks whose shards were on their way at once."""

    def __init__(self):
        self.moving, self.most = set(), 0

    def transition(self, key, start, finish, *args, **kwargs):
        if key[0].startswith("coded-shard"):
            (self.moving.add if finish == "processing" else self.moving.discard)(key)
            self.most = max(self.most, len({key[:-1] for key in self.moving}))


def encoded():
    return dc.encode(da.ones(SHAPE, chunks=CHUNK), stragglers=1, chunks=CHUNK).persist()


def test_no_more_are_on_their_way_than_half_the_cores():
    with clusters.cluster(4) as cluster, cluster.settings(PATIENT):
        traffic = Traffic()
        cluster.ask(lambda s: s.add_plugin(traffic))
        wait(X := encoded())
        assert 1 <= traffic.most <= 2
        assert X.sum().compute() == np.prod(SHAPE)
        del X
        cluster.assert_clean()


def _take_thread():
    Event("taken").set()
    Event("free").wait()


@pytest.mark.filterwarnings("ignore:A CodedArray on")
def test_a_turn_that_never_ends_holds_up_no_other_chunk():
    def sent(s):
        return {key[:-1] for key, ts in s.tasks.items() if "coded-shard" in key[0] and ts.who_has}

    with clusters.cluster(4) as cluster:
        X = dc.encode(np.eye(4), stragglers=1).persist()  # every worker has imported us
        wait(X)
        del X
        cluster.wait_until_empty()
        blocker = cluster.client.submit(_take_thread, workers=cluster.workers[:1])
        Event("taken").wait()
        a = da.ones(SHAPE, chunks=CHUNK).persist(workers=cluster.workers[1:])
        wait(a)
        with cluster.settings({"coded.patience": "60s", "coded.silence": "0.4s"}):
            X = dc.encode(a, stragglers=1, chunks=CHUNK).persist()
            clusters.until(lambda: len(cluster.ask(sent)) == 6)
        Event("free").set()
        wait([blocker, X])
        assert X.sum().compute() == np.prod(SHAPE)
