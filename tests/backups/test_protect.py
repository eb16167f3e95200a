"""`dc.protect()`, on jobs that know nothing of us."""

import copy
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, futures_of, wait

import dask_coded as dc
from dask_coded.backups.effects.repeats import Reason
from dask_coded.backups.workers import urgency
from dask_coded.backups.workers.judging import Limits
from dask_coded.plugin import queries
from tests.support.clusters import until
from tests.support.matrices import dense, lazy

A = dense(1, (160, 12))


def holder(cluster, collection):
    wait(collection)
    first = futures_of(collection)[0]
    return cluster.client.who_has([first])[first.key][0]


def related(cluster):
    return cluster.ask(lambda s: set(s.plugins["dask-coded"].lineage.related))


@pytest.mark.oldest
def test_a_persisted_input_on_a_frozen_worker_is_computed_again(cluster):
    a = lazy(1, A.shape, (20, 12)).persist()
    cluster.freeze(frozen := holder(cluster, a))
    with dc.protect():
        values = da.linalg.svd_compressed(a, 3, seed=0)[1].compute()
    np.testing.assert_allclose(values, np.linalg.svdvals(A)[:3])
    report = dc.report()
    won = [each for each in report.task_backups if each.won]
    assert report.backups >= len(won) > 0
    assert frozen in {each.worker for each in won}
    assert "saved about" in repr(report)
    cluster.wake(frozen)
    del a
    cluster.assert_clean()


def test_a_group_by_from_another_thread(cluster):
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"key": np.arange(160) % 3, "value": A[:, 0]})
    cluster.watch().strike(cluster.freeze, "", "processing", 2)
    with dc.protect(), ThreadPoolExecutor() as threads:
        groups = dd.from_pandas(frame, 16).groupby("key")
        means = threads.submit(groups.value.mean(split_out=4).compute)  # which shuffles
        pd.testing.assert_series_equal(
            means.result().sort_index(), frame.groupby("key").value.mean()
        )


def test_only_jobs_inside_are_touched(cluster):
    client = cluster.client
    with Client(client.scheduler.address, set_as_default=False) as other:
        before = client.submit(abs, -1)
        with dc.protect(), ThreadPoolExecutor() as threads:
            inside, theirs = client.submit(abs, -2), threads.submit(other.submit, abs, -3).result()
        after = client.submit(abs, -4)
        with dask.config.set({"coded.protect": True}):
            by_setting = other.submit(abs, -5)
        wait([before, inside, after]), other.gather([theirs, by_setting])
        assert related(cluster) == {inside.key, by_setting.key}


@pytest.mark.usefixtures("light_processes")
def test_the_setting_alone_protects_a_program(cluster):
    program = (
        "import sys, dask_coded, distributed; client = distributed.Client(sys.argv[1]);"
        "client.submit(abs, -1).result(); print(dask_coded.report().backups)"
    )
    command = ["env", "DASK_CODED__PROTECT=true", sys.executable, "-c", program]
    printed = subprocess.check_output([*command, cluster.client.scheduler.address], text=True)
    assert printed.strip() == "0"  # without it, there is no job to report


class Counter:
    def next(self):
        return 1


def scattered(client, worker):
    data = client.scatter(A, workers=[worker])
    return data, lambda: client.submit(np.sum, data)


def tied(client, worker):
    return None, lambda: client.submit(abs, -1, workers=[worker], key="tied")


@pytest.mark.parametrize(
    ("kind", "remedy"), [(scattered, "dask_coded.persist"), (tied, "allow_other_workers=True")]
)
def test_what_may_not_run_again_is_named_and_waited_for(cluster, kind, remedy):
    worker = cluster.workers[0]
    kept, submit = kind(cluster.client, worker)
    with warnings.catch_warnings(record=True) as caught, dc.protect():
        warnings.simplefilter("always")
        cluster.freeze(worker)
        future = submit()
        until(lambda: caught)
    message = str(caught[0].message)
    assert (kept.key if kept else kind.__name__) in message
    assert remedy in message
    assert not future.done()
    for each in cluster.workers:
        cluster.wake(each)
    assert future.result()


@pytest.mark.oldest
@pytest.mark.filterwarnings("ignore:A job is waiting:dask_coded.CodedWarning")
def test_a_fetch_from_a_frozen_worker_runs_on_and_holds_up_no_sound_one(cluster):
    def one_at_a_time(dask_worker):
        dask_worker.state.transfer_incoming_bytes_limit = 1

    def fetching(dask_worker):
        return set(dask_worker.state.in_flight_workers), dask_worker.state.transfer_incoming_bytes

    client, (reader, sound, *frozen) = cluster.client, cluster.workers[:7]
    client.run(one_at_a_time)
    far = [client.scatter(A + n, workers=[each]) for n, each in enumerate(frozen)]
    near = client.scatter(A - 1, workers=[sound])
    with dc.protect():
        for each in frozen:
            cluster.freeze(each)
        client.submit(abs, -1, workers=[reader]).result()  # which starts the watch
        until(lambda: set(map(cluster.phase, frozen)) == {"FROZEN"})
        stuck = client.map(np.sum, far, workers=[reader], priority=1)
        first = until(lambda: client.run(fetching, workers=[reader])[reader][0])
        assert client.submit(np.max, near, workers=[reader]).result() == A.max() - 1
    until(lambda: client.run(fetching, workers=[reader])[reader] == (first, A.nbytes))
    for each in frozen:
        cluster.wake(each)
    assert client.gather(stuck) == [(A + n).sum() for n in range(len(frozen))]
    assert client.run(fetching, workers=[reader])[reader] == (set(), 0)


def test_a_protected_client_scatters_past_a_frozen_worker(cluster):
    client, frozen = cluster.client, cluster.workers[0]
    cluster.freeze(frozen)
    with dc.protect():
        client.submit(abs, -1, workers=[frozen], allow_other_workers=True).result()
        data = client.scatter(list(range(16)))
        assert client.submit(sum, data).result() == 120


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_scatter_outlives_a_worker_that_we_chose_for_it(cluster, asynchronous, monkeypatch):
    client, (gone, *others) = cluster.client, cluster.workers
    cluster.kill(gone)
    cluster.wait_until_gone(gone)
    answers = iter([[gone, *others], others])
    monkeypatch.setattr(queries, "unfrozen", lambda client: next(answers))
    with dc.protect():
        future = client.scatter(A, asynchronous=asynchronous)
        future = client.sync(lambda: future) if asynchronous else future
    np.testing.assert_array_equal(future.result(), A)


def test_a_task_that_calls_an_actor_may_not_run_again(cluster):
    counter = cluster.client.submit(Counter, actor=True)
    with dc.protect():
        future = cluster.client.submit(lambda each: each.next().result(), counter)
    assert future.result() == 1
    refusal = cluster.ask(lambda s: cluster.plugin.repeats.refusal(s.tasks[future.key]))
    assert refusal.reason is Reason.SHARED_STATE


def test_long_tasks_among_short_ones_get_few_backups(cluster):
    seconds = [0.01] * 40 + [2.5] * 3
    with dc.protect(pure=True):
        wait(cluster.client.map(time.sleep, seconds, pure=False))
    until(lambda: not cluster.plugin.backups.of)
    assert sum(not each.won for each in dc.report().task_backups) <= 2


@pytest.mark.parametrize(
    ("wasted", "worked", "speculative", "affordable"),
    [(0, 0, 0, True), (0, 0, 1, False), (2, 10, 0, False), (2, 100, 0, True)],
)
def test_the_budget(wasted, worked, speculative, affordable):
    assert urgency.can_afford(wasted, worked, speculative, 8, Limits(0.1, 1)) is affordable


def is_peer_to_peer():
    layers = da.ones((200, 200), chunks=(1, -1)).rechunk((-1, 1)).dask.layers
    return any("p2p" in name for name in layers)


def test_rechunks_can_be_backed_up_unless_the_user_says_otherwise(cluster):
    assert is_peer_to_peer()
    with dc.protect():
        assert not is_peer_to_peer()
    with dask.config.set({"array.rechunk.method": "p2p"}), dc.protect():
        assert is_peer_to_peer()


def test_other_threads_clients_keep_their_settings(cluster):
    with Client(cluster.client.scheduler.address, set_as_default=False):
        before = copy.deepcopy(dask.config.config)
        with dc.protect(pure=True), ThreadPoolExecutor() as threads:
            assert dask.config.config == before
            assert threads.submit(is_peer_to_peer).result()


def test_with_no_cluster_it_says_so():
    with pytest.warns(dc.CodedWarning, match="Start a Client"), dc.protect():
        assert da.ones(3).sum().compute() == 3


def test_exemptions_outlive_optimisation_in_blocks_that_overlap_and_by_the_setting(cluster):
    def reasons(scheduler):
        kept = (ts for ts in scheduler.tasks.values() if ts.who_wants)
        inputs = {each for ts in kept for each in (ts, *ts.dependencies)}
        return {each.reason for each in map(cluster.plugin.repeats.refusal, inputs) if each}

    def exempted():
        with dask.annotate(coded_backups=False):
            a = da.random.default_rng().random(4, chunks=1).map_blocks(np.exp)
        wait(_kept := (a[::-1] + 1).persist())
        return cluster.ask(reasons) == {Reason.EXEMPT}

    first, second = dc.protect(), dc.protect()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(first.__enter__).result()
        with second:
            thread.submit(first.__exit__, None, None, None).result()
            assert not is_peer_to_peer()
            assert exempted()
    assert is_peer_to_peer()
    cluster.wait_until_empty()
    dc.uninstall(cluster.client)
    with dask.config.set({"coded.protect": True}):
        assert exempted()
