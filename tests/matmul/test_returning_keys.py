"""Keys that come again while the cluster still remembers part of their last job."""

import pytest
from distributed import futures_of, wait

import dask_coded as dc
from dask_coded.matmul.any_k import tile_state
from tests.support import clusters
from tests.support.clusters import until
from tests.support.matrices import assert_close, dense, lazy

pytestmark = pytest.mark.oldest

MATRIX, W = dense(1, (12, 6)), dense(2, 6)
CODE = dc.Code(2, 1, 1, 4)


def test_a_tile_is_decoded_again_from_other_products(monkeypatch):
    """A worker remembers what a task read, for as long as it holds a result made from it."""
    with clusters.cluster(1) as cluster:
        X = dc.encode(lazy(1, (12, 6), 12), CODE).persist()
        wait(X)
        watcher, kept = cluster.watch(), []
        for shift, slots in [(1, [0, 1]), (2, [2, 3])]:
            monkeypatch.setattr(tile_state, "ranked", lambda *_, slots=slots: slots)
            kept.append(cluster.client.compute(X @ W + shift))
            assert_close(kept[-1].result(timeout=60), MATRIX @ W + shift)
            until(lambda: cluster.ask(lambda _: not cluster.plugin.any_k.tiles.active))
        assert watcher.finished["coded-multiply"] == 4
        del X, kept
        cluster.assert_clean()
        (worker,) = cluster.workers
        until(
            lambda: not cluster.client.run(lambda dask_worker: len(dask_worker.state.tasks))[worker]
        )


def test_a_lazy_array_serves_while_one_of_its_persisted_shards_is_left():
    with clusters.cluster(4) as cluster:
        X = dc.encode(lazy(1, (12, 6), 12), CODE)
        shards = futures_of(X.persist())
        wait(shards)
        del shards[1:]
        until(lambda: cluster.ask(lambda s: len(s.tasks) == 1))
        assert_close(cluster.client.compute(X @ W).result(timeout=60), MATRIX @ W)
        del shards
        cluster.assert_clean()


def test_a_lazy_arrays_job_outlives_its_being_persisted_and_dropped():
    with clusters.cluster(4) as cluster:
        X = dc.encode(lazy(1, (12, 6), 12), CODE)
        client = cluster.client.id
        w = cluster.client.persist(lazy(2, (6, 1), -1), resources={"later": 1})
        future = cluster.client.compute((X @ w)[:, 0])
        until(lambda: cluster.ask(lambda _: bool(cluster.plugin.any_k.tiles.active)))
        wait(X.persist())
        until(lambda: cluster.ask(lambda s: len(s.clients[client].wants_what)) == 2)
        cluster.add_workers(1, resources={"later": 1})
        assert_close(future.result(timeout=60), MATRIX @ W)
        del future, w
        cluster.assert_clean()


def test_a_result_that_is_asked_for_again_after_its_shards_were_dropped():
    with clusters.cluster(4) as cluster:
        X = dc.encode(lazy(1, (12, 6), 12), CODE)
        kept = X.persist()
        first = (kept @ W).persist()
        wait([kept, first])
        del kept
        until(lambda: cluster.ask(lambda _: not cluster.plugin.any_k.shards.chunks))
        second = (X @ W).persist()
        assert_close(second.compute(), MATRIX @ W)
        del first, second
        cluster.assert_clean()
