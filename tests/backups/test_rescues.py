"""Jobs that finish while a worker stays frozen, by what is known or declared of their tasks."""

import ctypes
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Event, LocalCluster, futures_of, get_worker, secede, wait

import dask_coded as dc
from tests.support import clusters
from tests.support.clusters import until
from tests.support.effects import lines, note
from tests.support.matrices import dense, lazy

A = dense(1, (160, 12))


def svd(a):
    values = da.linalg.svd_compressed(a, 3, seed=0)[1].compute()
    np.testing.assert_allclose(values, np.linalg.svdvals(A)[:3])


def pca(a):
    decomposition = pytest.importorskip("dask_ml.decomposition")
    values = decomposition.PCA(3, svd_solver="full").fit(a).singular_values_
    np.testing.assert_allclose(values, np.linalg.svdvals(A - A.mean(axis=0))[:3])


def group_by(a):
    def means(frame):
        return frame.assign(key=frame[0].round()).groupby("key")[1].agg(["mean", "count"])

    found = means(dd.from_dask_array(a)).compute().sort_index()
    pd.testing.assert_frame_equal(found, means(pd.DataFrame(A)))


@pytest.mark.parametrize("job", [svd, pca, group_by])
def test_the_libraries_own_work_needs_no_declaration(shared, job):
    wait(a := (da.from_array(A, (20, 12)) + 0).persist())
    shared.freeze(shared.client.who_has(a)[futures_of(a)[0].key][0])
    with dc.protect():
        job(a)
    assert any(each.won for each in dc.report().task_backups)


def own(number, log):
    """The first run waits for its worker to be frozen."""
    if not number and not lines(log):
        note(log, get_worker().address)
        Event("go").wait()
    return number


def declared_by_the_block(log):
    with dc.protect(pure=True):
        return dask.delayed(sum)([dask.delayed(own)(n, log) for n in range(8)]).persist()


def declared_by_delayed(log):
    with dc.protect():
        return dask.delayed(sum)([dask.delayed(own, pure=True)(n, log) for n in range(8)]).persist()


def declared_by_the_annotation(log):
    with dask.annotate(coded_backups=True):
        a = da.arange(8, chunks=1).map_blocks(own, log, meta=np.empty(0, int))
    with dc.protect():
        return (a + 0).sum().persist()


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(declared_by_the_block, marks=pytest.mark.oldest),
        pytest.param(declared_by_delayed, marks=pytest.mark.oldest),
        declared_by_the_annotation,  # Dask 2025.3 drops it before the graph is submitted
    ],
)
def test_a_users_function_that_is_declared_pure_runs_again(shared, job, tmp_path):
    total = job(log := tmp_path / "log")
    shared.freeze(until(lambda: lines(log))[0])
    assert total.compute() == 28


@pytest.mark.oldest
def test_a_task_that_runs_once_moves_if_it_has_not_started(shared, tmp_path):
    watcher, logs = shared.watch(), [tmp_path / str(n) for n in range(8)]
    watcher.strike(shared.freeze, "note", "processing")
    with dc.protect():
        shared.client.gather(shared.client.map(note, logs))
    shared.wake(*watcher.victims)
    shared.wait_until_idle()
    assert [lines(log) for log in logs] == [["ran"]] * 8


def count(log):
    note(log)
    return 7


@pytest.mark.parametrize(("write", "result"), [(note, None), (count, 7)])
def test_a_finished_writes_result_on_a_frozen_worker_holds_up_nothing(
    shared, write, result, tmp_path
):
    shared.watch().strike(shared.freeze, write.__name__, "memory")
    with dc.protect():
        assert shared.client.submit(write, tmp_path / "log").result() == result
    assert shared.frozen
    assert lines(tmp_path / "log") == ["ran"]


def flaky(log):
    note(log, get_worker().address)
    if len(lines(log)) == 1:
        Event("go").wait()
    if len(lines(log)) == 2:
        raise OSError("the network is down")
    return 1


def test_a_backup_has_its_tasks_retries(shared, tmp_path):
    with dc.protect(pure=True):
        future = shared.client.submit(flaky, log := tmp_path / "log", retries=5)
    shared.freeze(until(lambda: lines(log))[0])
    assert future.result() == 1


def test_tasks_of_one_function_are_one_kind_whatever_their_names(shared, tmp_path):
    log = tmp_path / "log"
    with dc.protect(pure=True):
        futures = [shared.client.submit(own, n, log, key=f"station{n}_load") for n in range(40)]
    assert shared.client.gather(futures) == list(range(40))


def seceding(log):
    secede()
    return own(0, log)


def test_a_task_that_has_seceded_is_rescued(shared, tmp_path):
    with dc.protect(pure=True):
        future = shared.client.submit(seceding, log := tmp_path / "log")
    (worker,) = until(lambda: lines(log))
    until(lambda: shared.ask(lambda s: len(s.workers[worker].long_running)))
    shared.freeze(worker)
    assert future.result() == 0


def test_products_without_tasks_do_not_push_a_job_out_of_its_budget(shared):
    wait(X := dc.encode(lazy(1, A.shape, (40, 12))).persist())
    with dc.protect():
        future = shared.client.submit(Event("go").wait)
        task = until(lambda: shared.scheduler.tasks.get(future.key))
        job = until(lambda: shared.ask(lambda _: shared.plugin.ledger.job_of(task)))
        job.wasted = 1e3
        for _ in range(70):
            X.matvec(A[0])
        assert not shared.ask(lambda _: shared.plugin.ledger.can_afford(task, 0))


def sleep_with_the_gil(number, log):
    note(log, number)
    ctypes.PyDLL(None).sleep(2)


def test_a_kind_of_task_that_always_silences_its_worker_is_no_sign(shared, tmp_path):
    log = tmp_path / "log"
    shared.client.run(own, 1, None)  # importing this file silences a worker too
    until(lambda: shared.ask(clusters.all_are_heard))
    with shared.settings({"coded.patience": "60s"}), dc.protect(pure=True):  # only silence counts
        wait(shared.client.map(sleep_with_the_gil, range(4), log=tmp_path / "first of its kind"))
        until(lambda: shared.ask(clusters.all_are_heard))
        wait(shared.client.map(sleep_with_the_gil, range(5), log=log))
    assert sorted(map(int, lines(log))) == list(range(5))


def compute_with_the_gil(log):
    """One call that takes the processor for about four seconds."""
    note(log)
    start = time.process_time()
    sum(range(10**7))
    sum(range(int(4 * 10**7 / (time.process_time() - start))))


def test_a_worker_is_alive_while_its_nanny_sees_it_work(tmp_path):
    with (
        dask.config.set({"coded.silence": "2.5s", **clusters.FORKED}),
        LocalCluster(n_workers=2, threads_per_worker=1, **clusters.LOCAL) as cluster,
        cluster.get_client() as client,
        dc.protect(pure=True),
    ):
        client.run(own, 1, None)  # importing this file silences a worker too
        until(lambda: clusters.all_are_heard(cluster.scheduler))
        client.submit(compute_with_the_gil, tmp_path / "log").result()
        assert not dc.report().task_backups
    assert lines(tmp_path / "log") == ["ran"]


def test_many_tasks_that_run_once_are_not_queued_for_the_frozen_worker_again(shared, tmp_path):
    """Dask places the tasks of a large group without asking which workers they may use."""
    watcher, logs = shared.watch(), [tmp_path / str(n) for n in range(40)]
    watcher.strike(shared.freeze, "note", "processing")
    with dc.protect():
        shared.client.gather(shared.client.map(note, logs))
    assert max(watcher.started.values()) == 2
    assert [lines(log) for log in logs] == [["ran"]] * 40
