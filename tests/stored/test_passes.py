"""Products at once: a default array's workers are asked directly, and a code's run tasks."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, wait

import dask_coded as dc
from dask_coded.stored.passes import recovery
from tests.support import clusters
from tests.support.clusters import PATIENT, until
from tests.support.faults import heard
from tests.support.matrices import assert_close, dense, lazy

pytestmark = pytest.mark.filterwarnings(
    "ignore:(A CodedArray|Stored data) on:dask_coded.CodedWarning"
)

SHAPE = 600, 80  # wide enough for mixtures
A, W, R = dense(1, SHAPE), dense(2, 80), dense(3, 600)


def stored(cluster, **options):
    with cluster.settings(PATIENT):  # so that every worker counts
        X = dc.encode(lazy(1, SHAPE, (75, -1)), **options).persist()
        wait(X)
    return X


def assert_serves(X):
    assert_close(X.matvec(W), A @ W)
    assert_close(X.rmatvec(R), A.T @ R)
    assert_close(X.rmatmat(A[:, :3]), A.T @ A[:, :3])


@pytest.mark.oldest
@pytest.mark.deployed
def test_a_healthy_cluster_asks_each_worker_once_and_gives_a_report(shared):
    with shared.settings(PATIENT):
        X = stored(shared, stragglers=1)
        assert_close(X.matvec(W), A @ W)
    report = dc.report()
    assert (report.started, report.used, report.backups) == (4, 4, 0)
    assert "asked directly" in repr(report)


@pytest.mark.parametrize("fault", ["freeze", "kill", "slow"])
@pytest.mark.parametrize("code", [None, dc.Code(2, 1, 1, 4)], ids=repr)
def test_two_holders_fail(shared, code, fault):
    X, watcher = stored(shared, code=code, stragglers=2), shared.watch()
    for victim in shared.workers[1:3]:
        getattr(shared, fault)(victim)
    assert_serves(X)
    assert_close(X.gram().compute(), A.T @ A)
    if code is None:
        watcher.reset()
        assert_serves(X)
        assert not watcher.starts("coded-multiply")


def test_a_recovery_that_asked_a_second_frozen_worker_does_not_hang(shared, monkeypatch):
    X, recover, plans = stored(shared, stragglers=2), recovery.recover, []
    first, second = shared.workers[:2]

    async def freezing(*arguments):
        """Freeze the second worker once it has answered for its own chunks."""
        plans.append(arguments)
        if len(plans) == 1:
            shared.freeze(second)
        return await recover(*arguments)

    monkeypatch.setattr(recovery, "recover", freezing)
    shared.freeze(first)
    assert_close(X.matvec(W), A @ W)
    assert shared.frozen == {first, second}


def test_a_late_worker_is_waited_for_if_there_is_no_parity(shared, in_background):
    X = stored(shared, stragglers=0)
    shared.freeze(victim := shared.workers[0])
    with heard():
        product = in_background(X.matvec, W)
        until(lambda: product.done() or shared.phase(victim) == "FROZEN")
        shared.wake(victim)
        assert_close(product.result(), A @ W)


def test_too_many_losses_give_the_error_that_tasks_give(shared):
    X = stored(shared, code=dc.Code(3, 1, 1, 4))
    victims = shared.workers[:2]
    for fault in (shared.freeze, shared.kill):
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
