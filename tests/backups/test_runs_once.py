"""A value may be computed twice, and an effect never is."""

import contextlib

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import zarr
from distributed import Event, Lock, futures_of, get_worker, wait

import dask_coded as dc
from tests.support import clusters
from tests.support.clusters import until
from tests.support.effects import lines, note
from tests.support.faults import heard, stall
from tests.support.matrices import assert_close, dense, lazy

A = dense(1, (24, 4))
pytestmark = pytest.mark.filterwarnings("ignore:A job is waiting")


def append(chunk, log, block_id=None):
    """The first run at the first chunk goes on until it is let go."""
    note(log, f"{block_id[0]} {get_worker().address}")
    if not block_id[0] and not Event("begun").is_set():
        Event("begun").set()
        Event("go").wait()
    return chunk


def appending(log):
    return lazy(1, A.shape, (1, 4)).map_blocks(append, log, meta=A[:0])


def stall_the_first_run(cluster, log):
    Event("begun").wait()
    stall(cluster, next(line.split()[1] for line in lines(log) if line.startswith("0 ")))
    Event("go").set()


def protected(log):
    with dc.protect():
        return appending(log).sum(axis=1).compute()


def before_a_product(log):
    return dc.coded_matmul(appending(log), np.ones(4)).compute()


def exempt_after_a_product(log):
    product = dc.coded_matmul(lazy(1, A.shape, (1, 4)), np.eye(4), chunks=(1, 4))
    with dask.annotate(coded_backups=False):
        logged = product.map_blocks(append, log, meta=A[:0])
    return logged.sum(axis=1).compute()


def exempt_in_a_pure_job(log):
    with dask.annotate(coded_backups=False):
        logged = appending(log)
    with dc.protect(pure=True):
        return (logged + 0).sum(axis=1).compute()


def exempt_before_a_frame(log):
    with dask.annotate(coded_backups=False):
        logged = appending(log)
    with dc.protect():
        return dd.from_dask_array(logged + 0).sum(axis=1).compute().to_numpy()


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(protected, marks=pytest.mark.oldest),
        before_a_product,
        exempt_after_a_product,
        exempt_in_a_pure_job,
        exempt_before_a_frame,
    ],
)
def test_a_function_that_appends_to_a_file_runs_once(shared, job, tmp_path, in_background):
    log = tmp_path / "log"
    result = in_background(job, log)
    stall_the_first_run(shared, log)
    assert_close(result.result(), A.sum(axis=1))
    shared.wait_until_idle()
    assert sorted(int(line.split()[0]) for line in lines(log)) == list(range(24))


def test_the_user_hears_once_of_the_function_the_worker_and_the_remedy(shared, tmp_path):
    log = tmp_path / "log"
    with heard() as messages, dc.protect():
        future = shared.client.compute(appending(log).sum())
        Event("begun").wait()
        stall_the_first_run(shared, log)
        future.result()
    (message,) = messages
    assert next(line.split()[1] for line in lines(log) if line.startswith("0 ")) in message
    assert "test_runs_once.append`" in message
    assert "protect(pure=True)" in message


def increment(chunk):
    chunk += 1
    Event("begun").set()
    Event("go").wait()
    return chunk.sum()


def test_a_task_that_changes_its_input_does_so_once(shared):
    client, (first, *_) = shared.client, shared.workers
    zeros = client.submit(np.zeros, 4, workers=[first], allow_other_workers=True)
    wait(zeros)
    with dc.protect():
        future = client.submit(increment, zeros)
        Event("begun").wait()
        client.replicate([zeros])  # each copy now has the first run's change
        watcher = shared.watch()
        stall(shared, first)
        Event("go").set()
        assert future.result() == 4
    assert not watcher.backed_up_on


def inside_a_lock(log):
    with Lock("the database"):
        return append(None, log, (0,))


def test_a_task_in_a_lock_has_one_attempt_even_if_declared_pure(shared, tmp_path):
    log, watcher = tmp_path / "log", shared.watch()
    with dc.protect(pure=True):
        future = shared.client.submit(inside_a_lock, log)
        stall_the_first_run(shared, log)
        wait(future)
    assert not watcher.backed_up_on
    assert len(lines(log)) == 1


@pytest.mark.parametrize("pure", [False, True])
def test_a_persisted_read_is_a_snapshot_unless_declared_pure(shared, pure, tmp_path):
    store = zarr.open_array(tmp_path / "a", mode="w", shape=A.shape, chunks=(3, 4), dtype=float)
    store[:] = A
    wait(a := da.from_zarr(tmp_path / "a").persist())
    store[:] = expected = A if pure else -A
    shared.freeze(frozen := shared.client.who_has(a)[futures_of(a)[0].key][0])
    with heard() as messages, dc.protect(pure=True) if pure else contextlib.nullcontext():
        future = shared.client.compute(dc.coded_matmul(a, np.eye(4)))
        if not pure:
            assert "source that may have changed" in until(lambda: messages)[0]
            stall(shared, frozen)
        assert_close(future.result(), A)
    np.testing.assert_array_equal(a.compute(), A)
    np.testing.assert_array_equal(store[:], expected)


@pytest.mark.filterwarnings("ignore:A job is waiting")
def test_a_write_that_names_a_frozen_worker_is_not_sent_elsewhere(shared, tmp_path):
    client, named = shared.client, shared.workers[0]
    loosely = {"workers": [named], "allow_other_workers": True}
    shared.freeze(named)
    with dc.protect():
        client.submit(abs, -1, **loosely).result()
        write = client.submit(np.save, tmp_path / "a.npy", A, **loosely)
        stall(shared, named)
        wait(write)
    assert list(client.who_has([write])[write.key]) == [named]


def test_xgboost_trains_through_a_pause(in_background):
    xgboost = pytest.importorskip("xgboost.dask")
    with clusters.cluster(2) as cluster, dc.protect(pure=True):
        a, watcher = lazy(1, (200, 4), (25, 4)), cluster.watch()
        matrix = xgboost.DaskDMatrix(cluster.client, a, a[:, 0])
        cluster.add_workers(1)  # to which the training could be moved, and would then fail
        watcher.strike(cluster.freeze, "fn", "processing")
        options = {"coll_cfg": xgboost.CollConfig(tracker_host_ip="127.0.0.1")}
        trained = in_background(xgboost.train, cluster.client, {}, matrix, 3, **options)
        stall(cluster, *until(lambda: watcher.victims))
        assert trained.result()["booster"].num_boosted_rounds() == 3
        assert [n for key, n in watcher.started.items() if key[:3] == "fn-"] == [1, 1]
