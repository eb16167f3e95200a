"""Workers that join, retire, pause and restart, with several threads, and on several hosts."""

from collections import Counter

import dask
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster, futures_of, wait

import dask_coded as dc
from tests.support import clusters
from tests.support.clusters import LOCAL, pause, resume, until
from tests.support.matrices import assert_close, dense, lazy

pytestmark = pytest.mark.filterwarnings(
    "ignore:(A CodedArray|Stored data) on:dask_coded.CodedWarning"
)

A, B = lazy(1, (120, 90), (60, 90)), lazy(2, (90, 100), (90, 50))
MATRIX, W = dense(1, (120, 90)), dense(2, (90, 100))


def encoded(**options):
    with dask.config.set(clusters.PATIENT):  # so that every worker counts
        wait(X := dc.encode(A, **options).persist())
    return X


def test_a_job_waits_for_its_first_worker():
    settings = {"distributed.scheduler.no-workers-timeout": "60s"}
    with dask.config.set(settings), clusters.cluster(0) as cluster:
        future = cluster.client.compute(dc.coded_matmul(A, B, code=dc.Code(2, 1, 1, 3)))
        until(lambda: cluster.ask(lambda s: s.adaptive_target()))
        cluster.add_workers(2)
        assert_close(future.result(), MATRIX @ W)


def test_shards_spread_again_after_workers_retire(cluster):
    X = encoded(stragglers=2)
    retired = cluster.workers[:3]
    assert len(cluster.client.retire_workers(retired)) == 3
    cluster.wait_until_gone(*retired)
    assert_close((X @ W).compute(), MATRIX @ W)
    cluster.add_workers(3)
    until(lambda X=X: X.health().can_lose == 2)
    del X
    cluster.assert_clean()


@pytest.mark.oldest
def test_workers_that_pause_for_memory_hold_nothing_up(cluster):
    X = encoded(stragglers=1)
    cluster.client.run(pause, workers=cluster.workers[:3])
    assert_close((X @ W).compute(), MATRIX @ W)
    assert_close(dc.coded_matmul(A, B, code=dc.Code(3, 2, 1, 8)).compute(), MATRIX @ W)
    del X
    cluster.assert_clean()
    assert cluster.ask(lambda s: {ws.address for ws in s.running}).isdisjoint(cluster.workers[:3])


def test_workers_with_several_threads():
    with clusters.cluster(3, nthreads=3) as cluster:
        X = encoded()
        cluster.watch().strike(cluster.freeze, "coded-multiply", "processing")
        c = dc.coded_matmul(A, B, code=dc.Code(3, 2, 1, 9), chunks=150)
        for result in dask.compute(X @ W, c):
            assert_close(result, MATRIX @ W)


def test_neighbouring_shards_lie_on_different_hosts():
    with clusters.cluster(0) as cluster:
        for host in ("127.0.0.1", "127.0.0.2", "127.0.0.3"):
            cluster.add_workers(3, host=host)
        X = encoded(code=dc.Code(4, 1, 1, 6))
        homes = sorted(cluster.client.who_has(futures_of(X)).items())
        hosts = [holders[0].rpartition(":")[0] for _, holders in homes]
        assert set(Counter(hosts).values()) == {2}
        assert all(one != other for one, other in zip(hosts, hosts[1:] + hosts[:1]))


def test_an_adaptive_cluster_scales_down_to_nothing():
    with LocalCluster(
        n_workers=0, processes=False, protocol="tcp", threads_per_worker=1, **LOCAL
    ) as local:
        local.adapt(minimum=0, maximum=2, interval="50ms", wait_count=2)
        with Client(local):
            assert_close(dc.coded_matmul(A, B).compute(), MATRIX @ W)
            until(lambda: not local.scheduler.workers and not local.scheduler.tasks)


@pytest.mark.oldest
def test_a_restart_leaves_nothing_behind():
    with (
        dask.config.set({"distributed.scheduler.validate": True, **clusters.FORKED}),
        LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as local,
        Client(local) as client,
        clusters.Cluster(client) as cluster,
    ):
        X = encoded()
        running = client.compute(
            [X @ W, dc.coded_matmul(A, B, code=dc.Code(1, 1, 2, 3), chunks=20)]
        )
        until(lambda: cluster.plugin.any_k.tiles.active)
        client.restart()
        cluster.assert_clean()
        assert running[1].cancelled()
        assert_close((encoded() @ W).compute(), MATRIX @ W)
        cluster.assert_clean()


class _Waiting:
    """A one that holds up its product."""

    def __mul__(self, other):
        Event("multiplying").set()
        Event("go").wait()
        return other


def test_a_tile_that_is_ready_while_no_worker_runs():
    with clusters.cluster(1) as cluster:
        factor = np.array([[_Waiting()]], dtype=object)
        product = dc.coded_matmul(factor, np.array([[3]], dtype=object))
        future = cluster.client.compute(product.T[::-1], optimize_graph=False)
        until(lambda: Event("multiplying").is_set())
        cluster.client.run(pause)
        until(lambda: not cluster.ask(lambda s: s.running))
        Event("go").set()
        until(lambda: cluster.ask(lambda s: bool(s.unrunnable or s.queued)))
        cluster.client.run(resume)
        assert future.result() == [[3]]
