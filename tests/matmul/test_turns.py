"""Large chunks take turns to send their shards, which bounds the memory of encoding."""

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from distributed import Event, SchedulerPlugin, wait

import dask_coded as dc
from tests.support import clusters
from tests.support.clusters import PATIENT, until

SHAPE, CHUNK = (6 * 1024, 2048), (1024, 2048)
CODE = dc.Code(3, 1, 1, 4)


class Traffic(SchedulerPlugin):
    """The most chunks whose shards were on their way at once."""

    def __init__(self):
        self.moving, self.most = set(), 0

    def transition(self, key, start, finish, *args, **kwargs):
        if key[0].startswith("coded-shard"):
            (self.moving.add if finish == "processing" else self.moving.discard)(key)
            self.most = max(self.most, len({key[:-1] for key in self.moving}))


def test_one_is_on_its_way_for_each_two_cores():
    with clusters.cluster(4) as cluster, cluster.settings(PATIENT):
        cluster.ask(lambda s: s.add_plugin(Traffic(), name="traffic"))
        wait(X := dc.encode(da.ones(SHAPE, chunks=CHUNK), CODE, chunks=CHUNK).persist())
        most = cluster.ask(lambda s: s.plugins["traffic"].most)
        assert 1 <= most <= max(1, min(4, CPU_COUNT) // 2)
        assert X.sum().compute() == np.prod(SHAPE)
        del X
        cluster.assert_clean()


def _take_thread():
    Event("taken").set()
    Event("free").wait()


def _begun(scheduler):
    tasks = scheduler.tasks.items()
    return len({key[:-1] for key, ts in tasks if "coded-shard" in key[0] and ts.who_has})


def test_a_turn_that_does_not_end_neither_holds_up_nor_fails_other_chunks():
    hasty = dask.config.set({"distributed.scheduler.no-workers-timeout": "4s"})
    with hasty, clusters.cluster(4) as cluster, cluster.settings(PATIENT):
        blocker = cluster.client.submit(_take_thread, workers=cluster.workers[:1])
        Event("taken").wait()
        wait(a := da.ones(SHAPE, chunks=CHUNK).persist(workers=cluster.workers[1:]))
        X = dc.encode(a, CODE, chunks=CHUNK).persist()
        until(lambda: cluster.ask(_begun) == a.numblocks[0])
        Event("free").set()
        wait([blocker, X])
        assert X.sum().compute() == np.prod(SHAPE)
