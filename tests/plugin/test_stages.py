"""Each fault at each stage of a job."""

import itertools
import time

import dask
import numpy as np
import pytest
from distributed import wait

import dask_coded as dc
from dask_coded.plugin import queries
from tests.support import clusters
from tests.support.clusters import until
from tests.support.matrices import assert_close, dense, lazy

A, B = lazy(1, (120, 90), (60, 90)), lazy(2, (90, 100), (90, 50))
EXPECTED = dense(1, (120, 90)) @ dense(2, (90, 100))
CODED, PLAIN = dc.Code(2, 1, 1, 4), None
STAGES = {
    "loading": (PLAIN, "load", "processing"),
    "sending an input": (PLAIN, "load", "memory"),
    "encoding": (CODED, "coded-encode", "processing"),
    "sending a shard": (CODED, "coded-encode", "memory"),
    "multiplying": (CODED, "coded-multiply", "processing"),
    "sending a product": (CODED, "coded-multiply", "memory"),
    "decoding": (CODED, "coded-decode", "processing"),
    "multiplying a plain tile": (PLAIN, "coded-multiply", "processing"),
    "holding a plain tile": (PLAIN, "coded-multiply", "memory"),
    "consuming": (PLAIN, "negative", "processing"),
    "holding the result": (CODED, "negative", "memory"),
}


@pytest.mark.parametrize(
    "stage",
    [
        pytest.param(each, marks=[pytest.mark.deployed] * (each == "sending a shard"))
        for each in STAGES
    ],
)
@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_a_fault_at_any_stage(fault, stage):
    code, prefix, state = STAGES[stage]
    with clusters.cluster(4) as cluster:
        watcher = cluster.watch()
        watcher.strike(getattr(cluster, fault), prefix, state)
        c = dc.coded_matmul(A, B, code=code, chunks=(60, 50))
        assert_close(np.negative(c).compute(), -EXPECTED)
        assert len(watcher.victims) == 1
        assert watcher.decoded_from == ({code.threshold} if code else set())
        cluster.assert_clean()


@pytest.mark.filterwarnings("ignore:Stored data on:dask_coded.CodedWarning")
@pytest.mark.parametrize(
    "stage",
    [
        ("load", "processing"),
        ("coded-chunk", "memory"),
        ("coded-stripe", "processing"),
        ("coded-parity", "memory"),
        ("coded-multiply", "processing"),
        ("coded-multiply", "memory"),
    ],
    ids=" in ".join,
)
@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_a_fault_at_any_stage_of_a_default_array(fault, stage):
    with clusters.cluster(4) as cluster:
        watcher = cluster.watch()
        watcher.strike(getattr(cluster, fault), *stage)
        wait(X := dc.encode(A, stragglers=1).persist())
        assert_close(np.negative(X @ B).compute(), -EXPECTED)
        np.testing.assert_array_equal(X.compute(), dense(1, (120, 90)))
        assert len(watcher.victims) == 1
        del X
        cluster.assert_clean()


def _load_when_allowed(chunk, blocked, pid_file):
    """Stands for a disk that hangs: heartbeats go on, and the task does not."""
    import os

    while blocked.exists() and os.getpid() == int(pid_file.read_text()):
        time.sleep(0.01)
    return chunk


def test_a_worker_with_heartbeats_is_known_by_its_task_times_and_trusted_again(cluster, tmp_path):
    victim, blocked, pid_file = cluster.workers[0], tmp_path / "blocked", tmp_path / "pid"
    pid_file.write_text(str(cluster.pids[victim]))
    blocked.touch()
    a = lazy(1, (960, 90), (30, 90)).map_blocks(_load_when_allowed, blocked, pid_file, dtype=float)
    expected = dense(1, (960, 90)) @ dense(2, (90, 100))
    with dc.protect(pure=True):
        assert_close(dc.coded_matmul(a, B, chunks=(30, 100)).compute(), expected)
    assert (victim, "slow") in {
        (each.worker, each.what) for each in cluster.plugin.journal.incidents
    }

    blocked.unlink()
    until(lambda: cluster.phase(victim) == "HEALTHY")
    assert cluster.ask(lambda s: s.workers[victim] in s.running)
    cluster.assert_clean()


def test_a_starved_worker_is_kept_off_the_critical_path(cluster):
    X = dc.encode(np.ones((48, 4)), stragglers=2, chunks=(6, 4)).persist()
    wait(X)
    watcher, journal, scales = cluster.watch(), cluster.plugin.journal, itertools.count(1)

    def workers_of_a_product():
        cluster.ask(lambda _: watcher.reset())
        scale = next(scales)
        assert_close((X @ np.full(4, scale)).compute(), np.full(48, 4.0 * scale))
        return watcher.multiplied_on

    def workers_while_it_alone_is_suspected():
        before = cluster.ask(lambda _: list(journal.incidents))
        phases = {worker: cluster.phase(worker) for worker in cluster.workers}
        workers = workers_of_a_product()
        steady = before == cluster.ask(lambda _: list(journal.incidents))
        alone = phases.pop(victim) == "SLOW" and set(phases.values()) == {"HEALTHY"}
        return steady and alone and workers

    victim = min(workers_of_a_product())
    cluster.slow(victim)
    assert victim not in until(workers_while_it_alone_is_suspected)
    assert cluster.client.submit(abs, -1, workers=[victim]).result() == 1  # users still reach it


def test_a_thawed_worker_gets_work_again(cluster):
    watcher = cluster.watch()
    watcher.strike(cluster.freeze, "load", "processing")
    assert_close(dc.coded_matmul(A, B).compute(), EXPECTED)
    (victim,) = watcher.victims
    cluster.wake(victim)
    until(lambda: cluster.ask(lambda s: s.workers[victim] in s.running))
    cluster.assert_clean()


def test_a_single_product_outlives_more_faults_than_its_code(cluster):
    watcher = cluster.watch()
    for fault in (cluster.freeze, cluster.kill) * 2:
        watcher.strike(fault, "coded-multiply", "processing")
    assert_close(
        dc.coded_matmul(A, B, code=dc.Code(2, 2, 1, 5), chunks=(60, 50)).compute(), EXPECTED
    )
    assert len(watcher.victims) == 4
    cluster.assert_clean()


@pytest.mark.filterwarnings("ignore::dask_coded.CodedWarning")
def test_without_the_plugin_a_frozen_worker_stops_the_job():
    with dask.config.set({"coded.plugin": False}), clusters.cluster(4) as cluster:
        watcher = cluster.watch()
        watcher.strike(cluster.freeze, "coded-multiply", "processing")
        future = cluster.client.compute(dc.coded_matmul(A, B, code=CODED, chunks=-1))
        (victim,) = until(lambda: watcher.victims)

        def decode_waits_for_the_victim(s):
            (decode,) = (ts for ts in s.tasks.values() if ts.prefix.name == "coded-decode")
            return not decode.waiting_on.isdisjoint(s.workers[victim].processing)

        until(lambda: queries.census(cluster.client)["responsive"] == 3)
        assert cluster.ask(decode_waits_for_the_victim)
        cluster.wake(*watcher.victims)
        assert_close(future.result(), EXPECTED)
        assert watcher.decoded_from == {CODED.shards}
