"""When `wait` returns, an array has the tolerance that was asked for, and it keeps it."""

import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, futures_of, wait

import dask_coded as dc
from tests.support import clusters, deployed, faults
from tests.support.clusters import FORKED, LOCAL, PATIENT, pause, resume, until
from tests.support.matrices import assert_close, dense, lazy

SHAPE = 600, 300
A, MATRIX, W = lazy(1, SHAPE, 300), dense(1, SHAPE), dense(2, 300)
HOSTS = "127.0.0.2", "127.0.0.3", "127.0.0.4"

expects_losses = pytest.mark.filterwarnings(
    "ignore:(A CodedArray|Stored data) on:dask_coded.CodedWarning"
)


def persisted(array, **options):
    array = array.persist(**options)
    wait(array)
    return array


def holders(client, X):
    """Of each chunk's shards, by the scheduler's own account."""
    found = {}
    for key, workers in client.who_has(futures_of(X)).items():
        found.setdefault(key[1:3], []).extend(workers)
    return list(found.values())


def assert_one_to_a_worker(client, X):
    for workers in holders(client, X):
        assert len(set(workers)) == len(workers) == X.code.shards


def assert_serves(X):
    assert_close((X @ W).compute(), MATRIX @ W)


def _cold_load(chunk):
    """Imports hold the GIL, and so the heartbeats, for longer than a frozen worker is given."""
    import ctypes
    import sys

    if not hasattr(sys, "is_warm"):
        sys.is_warm = ctypes.PyDLL(None).sleep(3)
    return chunk


@expects_losses
@pytest.mark.parametrize("state", ["importing", "slow"])
def test_wait_returns_with_the_tolerance(state):
    with clusters.cluster(4) as cluster:
        with cluster.settings(PATIENT):  # so that every worker counts for the code
            source = A.map_blocks(_cold_load, meta=A._meta) if state == "importing" else A
            X = dc.encode(source, dc.Code(3, 1, 1, 4), chunks=300)
        if state == "slow":
            cluster.slow(cluster.workers[0])
        X = persisted(X)
        assert_one_to_a_worker(cluster.client, X)
        cluster.kill(cluster.workers[-1])
        assert_serves(X)

        until(lambda: X.health().workers == 3 and not X.health().missing)
        with cluster.settings(PATIENT):
            X = X.repair()
        X = persisted(X)
        for workers in holders(cluster.client, X):
            assert X.code.shards - max(map(workers.count, workers)) >= X.code.threshold
        cluster.kill(cluster.workers[-1])
        assert_serves(X)


def test_a_shard_waits_for_its_paused_worker():
    with clusters.cluster(3) as cluster:
        cluster.client.run(pause, workers=cluster.workers[:1])
        until(lambda: cluster.ask(lambda s: len(s.running) == 2))
        watcher = cluster.watch()
        with cluster.settings(PATIENT):
            X = dc.encode(A, dc.Code(2, 1, 1, 3), chunks=-1).persist()
            until(lambda: watcher.finished["coded-shard"] == 2)
            cluster.client.run(resume)
            wait(X)
        assert_one_to_a_worker(cluster.client, X)


def test_a_frozen_workers_shard_goes_to_a_spare_worker():
    with clusters.cluster(4) as cluster:
        watcher = cluster.watch()
        watcher.strike(cluster.freeze, "coded-shard", "processing")
        X = persisted(dc.encode(A, dc.Code(2, 1, 1, 3), chunks=300))
        assert_one_to_a_worker(cluster.client, X)
        assert not set(watcher.victims).intersection(*holders(cluster.client, X))


def test_chunks_wait_for_a_cluster_that_is_still_starting():
    with clusters.cluster(0) as cluster, cluster.settings(PATIENT):
        X = dc.encode(A, stragglers=1).persist()
        cluster.add_workers(1)
        until(lambda: cluster.ask(lambda s: s.memory.managed))
        cluster.add_workers(1)
        wait(X)
        assert X.health().can_lose == 1


def test_shards_wait_for_a_cluster_that_is_still_starting():
    with clusters.cluster(0) as cluster, cluster.settings(PATIENT):
        X, watcher = dc.encode(A, dc.Code(1, 1, 1, 2), chunks=-1), cluster.watch()
        X = X.persist()
        cluster.add_workers(1)
        until(lambda: watcher.finished["coded-encode"] == X.code.shards)
        cluster.add_workers(1)
        wait(X)
        assert_one_to_a_worker(cluster.client, X)


@pytest.mark.usefixtures("light_processes")
def test_chunks_spill_and_stay_where_they_are():
    rows, columns = 17_500, 5000  # 700 MB, and a third more as parity
    with clusters.cluster(4, memory_limit="430MiB", how=deployed.start) as cluster:
        a = da.ones((rows, columns), chunks=(350, columns))
        with cluster.settings(PATIENT):
            X = dc.encode(a, stragglers=1, chunks=a.chunks, exact=True)
        X = persisted(X)
        until(lambda: cluster.ask(lambda s: s.memory.spilled))
        assert_close((X.T @ np.ones(rows)).compute(), np.full(columns, rows))
        until(lambda: X.health().can_lose == 1)
        assert len({each[0] for each in holders(cluster.client, X)}) == 4


def test_shards_stay_on_a_paused_worker():
    with clusters.cluster(4) as cluster:
        with cluster.settings(PATIENT):
            X = persisted(dc.encode(A, dc.Code(3, 1, 1, 4), chunks=300))
        before = holders(cluster.client, X)
        cluster.client.run(pause, workers=cluster.workers[:2])
        until(lambda: cluster.ask(lambda s: len(s.running) == 2))
        assert_serves(X)  # which copies a shard to a worker that runs
        cluster.client.amm.run_once()
        until(lambda: sum(map(len, holders(cluster.client, X))) == 8)
        assert list(map(set, holders(cluster.client, X))) == list(map(set, before))


@pytest.mark.oldest
def test_replicate_and_rebalance_cost_no_tolerance():
    settings = {
        "distributed.worker.memory.rebalance.measure": "managed",
        "distributed.worker.memory.rebalance.sender-min": 0,
        "distributed.worker.memory.rebalance.sender-recipient-gap": 0,
    }
    with dask.config.set({**settings, **PATIENT}), clusters.cluster(4) as cluster:
        client, X = cluster.client, persisted(dc.encode(A, dc.Code(3, 1, 1, 4), chunks=100))
        before = client.who_has(futures_of(X))
        ballast = client.scatter(np.ones(10**6), workers=cluster.workers[0])
        for disturb in (
            lambda: client.replicate(X, n=2),
            client.amm.run_once,
            lambda: client.replicate(X, n=3),
            lambda: client.replicate(X, n=1),
            lambda: client.rebalance([X, ballast]),
        ):
            disturb()
            assert X.health().can_lose == 1
        until(lambda: client.who_has(futures_of(X)) == before)


@pytest.mark.parametrize("restriction", ["resources", "workers", "loose"])
def test_restrictions_narrow_the_workers_that_shards_spread_over(restriction):
    with clusters.cluster(2) as cluster, cluster.settings(PATIENT):
        chosen = cluster.add_workers(4, resources={"GPU": 1})
        options = {
            "resources": {"resources": {"GPU": 1}},
            "workers": {"workers": chosen},
            "loose": {"workers": chosen, "allow_other_workers": True},
        }
        X = persisted(dc.encode(A, dc.Code(3, 1, 1, 4), chunks=300), **options[restriction])
        assert all(sorted(workers) == sorted(chosen) for workers in holders(cluster.client, X))
        assert_serves(X)


@expects_losses
@pytest.mark.oldest
def test_scaling_down_to_one_worker_and_up_again():
    with (
        dask.config.set({**PATIENT, **FORKED}),
        LocalCluster(n_workers=4, threads_per_worker=1, **LOCAL) as local,
        Client(local),
    ):
        X = persisted(dc.encode(A, stragglers=1, chunks=300))
        for count in (2, 1):
            local.scale(count)
            until(lambda count=count: len(local.scheduler.workers) == count)
            assert_serves(X)
        local.scale(4)
        until(lambda: X.health().can_lose == 1)


def test_a_retired_workers_shards_are_home_when_the_call_returns():
    with clusters.cluster(5) as cluster, cluster.settings(PATIENT):
        X = persisted(dc.encode(A, dc.Code(3, 1, 1, 4), chunks=100))
        cluster.client.retire_workers(holders(cluster.client, X)[0][:1])
        assert X.health().can_lose == 1


def test_the_tolerance_is_back_when_a_worker_with_only_chunks_has_retired():
    def on_parity(scheduler):
        return {block.home.address for group in keeper.groups for block in group.blocks()}

    with clusters.cluster(5) as cluster, cluster.settings(PATIENT):
        wait(kept := dc.persist(lazy(1, SHAPE, (150, 300)), stragglers=1))
        keeper = cluster.plugin.keeper
        (spare,) = cluster.ask(on_parity)
        homes = {workers[0] for workers in cluster.client.who_has(kept).values()}
        cluster.slow(min(homes - {spare}), 0.2)  # so that new parity takes a while
        cluster.client.retire_workers([max(homes - {spare})])
        assert dc.health(kept).can_lose == 1


@pytest.mark.oldest
def test_an_adaptive_cluster_keeps_and_asks_for_the_workers_needed():
    options = {"processes": False, "protocol": "tcp", "threads_per_worker": 1, **LOCAL}
    with dask.config.set(PATIENT), LocalCluster(n_workers=4, **options) as local, Client(local):
        X = persisted(dc.encode(A, dc.Code(2, 1, 1, 3), chunks=300))
        local.adapt(minimum=0, maximum=4, interval="50ms", wait_count=2)
        until(lambda: len(local.scheduler.workers) == 3)
        assert local.sync(local.scheduler_comm.adaptive_target) == 3
        assert X.health().can_lose == 1

        del X
        plain = persisted(A)
        until(lambda: len(local.scheduler.workers) == 1)
        assert persisted(dc.encode(plain, stragglers=2)).health().can_lose == 2


@expects_losses
@pytest.mark.parametrize("sizes", [(2, 2, 2), (4, 1, 1), (3, 3)], ids=str)
def test_a_whole_host_may_go(sizes):
    with clusters.cluster(0) as cluster:
        by_host = [cluster.add_workers(size, host=host) for size, host in zip(sizes, HOSTS)]
        with cluster.settings(PATIENT):
            X = dc.encode(A, hosts=1, exact=True)
            assert X.health().can_lose_hosts == 1
            assert "1 whole host" in repr(X)
            X = persisted(X)
            assert X.health().can_lose_hosts == 1
            assert X.nbytes < 2.1 * MATRIX.nbytes
        for fault in (cluster.freeze, cluster.kill):
            for worker in by_host[0]:
                fault(worker)
        assert_serves(X)


def test_hosts_that_cannot_be_spared():
    with clusters.cluster(0) as cluster, cluster.settings(PATIENT):
        cluster.add_workers(2, host=HOSTS[0])
        with pytest.raises(ValueError, match="1 host, which cannot spare 1"):
            dc.encode(A, hosts=1)
        cluster.add_workers(2, host=HOSTS[1])
        assert persisted(dc.encode(A, stragglers=1)).health().can_lose_hosts == 0
        with pytest.warns(dc.CodedWarning, match="not of the 1 that `hosts` asks for"):
            dc.encode(A, dc.Code(3, 1, 1, 4), hosts=1)
        X = persisted(dc.encode(A, stragglers=1, hosts=1, code=dc.Code(1, 1, 1, 2)))
        with pytest.warns(dc.CodedWarning, match="1 hosts? can now lose 0") as heard:  # noqa: PT031
            cluster.client.retire_workers(cluster.workers[2:])
            until(lambda: heard.list)
        cluster.add_workers(1, host=HOSTS[2])
        until(lambda: X.health().can_lose_hosts == 1)


def test_a_client_that_is_not_the_default_hears_of_the_lower_tolerance():
    with clusters.cluster(3) as cluster, cluster.settings(PATIENT):
        with dask.config.set(scheduler="sync"):
            X = dc.encode(A, stragglers=3)
        address = cluster.client.scheduler.address
        with Client(address, set_as_default=False) as client, faults.heard() as messages:
            wait(X := client.persist(X))
            assert "on 3 workers can now lose 2 of them, not 3" in until(lambda: messages)[0]


@expects_losses
def test_encoding_again_after_too_many_losses_gives_a_healthy_array():
    with clusters.cluster(3) as cluster:

        def encoded():
            return persisted(dc.encode(A, dc.Code(2, 1, 1, 3), chunks=300))

        dead = encoded()
        for fault in (cluster.freeze, cluster.kill):
            for worker in cluster.workers[:2]:
                fault(worker)
        with pytest.raises(dc.TooFewShardsError, match="Persist the data again") as caught:
            assert_serves(dead)
        cluster.add_workers(2)
        X = encoded()
        assert_serves(X)
        until(lambda: X.health().can_lose == 1)
        assert caught.value.left == 1  # held until here, with the futures in its traceback


@expects_losses
def test_too_many_frozen_workers_are_waited_for_until_dask_drops_them():
    with clusters.cluster(3) as cluster:
        X = persisted(dc.encode(A, dc.Code(2, 1, 1, 3), chunks=300))
        victims = cluster.workers[:2]
        for victim in victims:
            cluster.freeze(victim)
        future = cluster.client.compute(X @ W)
        until(lambda: {cluster.phase(victim) for victim in victims} == {"FROZEN"})
        assert future.status == "pending"

        def time_is_up(scheduler):
            for victim in victims:
                scheduler.workers[victim].last_seen = time.time() - 2 * scheduler.worker_ttl
            scheduler.loop.add_callback(scheduler.check_worker_ttl)

        cluster.ask(time_is_up)
        with pytest.raises(dc.TooFewShardsError):
            future.result()
