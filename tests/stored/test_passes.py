"""Products without tasks: the holders of shards are asked, and the first answers count."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, futures_of, wait
from scipy.sparse.linalg import svds

import dask_coded as dc
from tests.support import clusters
from tests.support.clusters import PATIENT, until
from tests.support.matrices import assert_close, dense, lazy

pytestmark = pytest.mark.filterwarnings(
    "ignore:(A CodedArray|Stored data) on:dask_coded.CodedWarning"
)

SHAPE = 600, 40
A, W, R = dense(1, SHAPE), dense(2, 40), dense(3, 600)


def stored(cluster, **options):
    with cluster.settings(PATIENT):  # so that every worker counts for the code
        X = dc.encode(lazy(1, SHAPE, 300), **{"code": dc.Code(6, 1, 1, 8), **options}).persist()
        wait(X)
    return X


def holders(cluster, X):
    homes = cluster.client.who_has(futures_of(X))
    return [homes[X._shards.name, 0, 0, slot][0] for slot in range(X.code.shards)]


def assert_serves(X):
    assert_close(X.matvec(W), A @ W)
    assert_close(X.rmatvec(R), A.T @ R)
    assert_close(X.rmatmat(A[:, :3]), A.T @ A[:, :3])


@pytest.mark.oldest
@pytest.mark.deployed
def test_a_healthy_cluster_asks_as_few_as_decode_and_gives_a_report(cluster):
    X = stored(cluster)
    with cluster.settings(PATIENT):
        assert_close(X.matvec(W), A @ W)
    report = dc.report()
    assert (report.started, report.used, report.backups) == (6, 6, 0)
    assert "asked directly" in repr(report)


@pytest.mark.parametrize("fault", ["freeze", "kill", "slow"])
def test_two_holders_fail(cluster, fault):
    X = stored(cluster)
    victims, watcher = holders(cluster, X)[1:3], cluster.watch()
    for victim in victims:
        getattr(cluster, fault)(victim)
    assert_serves(X)
    assert_close(np.sort(svds(X, 2)[1]), np.linalg.svdvals(A)[1::-1])
    assert_close(X.gram().compute(), A.T @ A)
    if fault == "freeze":
        watcher.reset()
        assert_serves(X)
        assert not watcher.starts("coded-multiply")
        assert len(cluster.plugin.calls.pending) <= 2  # nothing queues behind them
    del X
    cluster.assert_clean()


def test_too_many_losses_give_the_error_that_tasks_give(cluster):
    X = stored(cluster)
    victims = cluster.workers[:3]
    for fault in (cluster.freeze, cluster.kill):
        for victim in victims:
            fault(victim)
    with pytest.raises(dc.TooFewShardsError):
        X.matvec(W)


@pytest.mark.parametrize("code", [None, dc.Code(2, 1, 1, 3)], ids=repr)
def test_threads_and_tasks_may_ask_at_once(code):
    with clusters.cluster(3) as cluster:
        X = stored(cluster, code=code, stragglers=1)
        victim = cluster.workers[0]
        cluster.freeze(victim)
        with ThreadPoolExecutor(4) as threads:
            for number, result in enumerate(threads.map(X.matvec, np.outer(range(1, 9), W)), 1):
                assert_close(result, number * A @ W)
        cluster.wake(victim)

        def task(_):
            return X.matvec(W)

        for result in cluster.client.gather(cluster.client.map(task, range(3))):  # on every thread
            assert_close(result, A @ W)


def test_an_asynchronous_client_is_told_what_to_do():
    async def use(address):
        async with Client(address, asynchronous=True) as client:
            X = client.persist(dc.encode(A, stragglers=1))
            await wait(X)
            with pytest.raises(dc.CodedError, match="would block"):
                X.matvec(W)

    with clusters.cluster(2) as cluster:
        asyncio.run(use(cluster.client.scheduler.address))


def test_a_dead_worker_does_not_part_partners():
    with clusters.cluster(4) as cluster:
        X = stored(cluster, code=dc.Code(3, 1, 1, 4), stragglers=1)
        Y = dc.encode(A.T, like=X).persist()
        wait(Y)
        cluster.kill(victim := cluster.workers[0])
        cluster.wait_until_gone(victim)
        until(lambda: not X.health().missing)
        watcher = cluster.watch()
        with pytest.warns(dc.CodedWarning, match="on 3 workers tolerates the loss of 0"):
            finer = X.reencode(m=6).persist()
        assert_close((finer @ Y).compute(), A @ A.T)
        assert not watcher.starts("coded-encode")


def test_reencoding_restores_the_tolerance_that_the_cluster_can_give():
    with clusters.cluster(4) as cluster:
        X = stored(cluster, code=dc.Code(3, 1, 1, 4))
        cluster.kill(victim := cluster.workers[0])
        cluster.wait_until_gone(victim)
        until(lambda: X.health() == dc.Health(0, 4, 0, 3))
        X = X.reencode().persist()
        until(lambda: X.health().can_lose == 1)
        assert_serves(X)
