"""Products without tasks, and our graphs, beside Dask's other features and settings."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from dask.graph_manipulation import bind, clone
from distributed import wait

import dask_coded as dc
from tests.support import clusters
from tests.support.clusters import until
from tests.support.effects import lines, note
from tests.support.matrices import assert_close, dense, lazy

A, W = dense(1, (400, 300)), dense(2, (300,))


def stored(**options):
    wait(X := dc.encode(lazy(1, A.shape, (100, 300)), **options).persist())
    return X


def test_a_solvers_loop_beside_tasks_on_spilled_data(shared):
    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.fast.evict()

    def loop():
        while not done.is_set():
            assert_close(X.matvec(W), A @ W)

    X, done = stored(stragglers=1), threading.Event()
    with ThreadPoolExecutor() as threads:
        loops = [threads.submit(loop) for _ in range(2)]
        try:
            for scale in range(1, 9):
                shared.client.run(spill)
                assert_close((X @ (scale * W)).compute(), scale * A @ W)
        finally:
            done.set()
    assert [each.result() for each in loops] == [None, None]


def test_a_solvers_loop_counts_as_work(shared):
    X = stored(stragglers=0)
    idle_since = until(lambda: shared.ask(lambda s: s.check_idle()))
    X.matvec(W)
    assert shared.ask(lambda s: s.idle_since) != idle_since
    assert shared.ask(lambda s: s.adaptive_target()) >= len(
        set(*zip(*shared.client.who_has(X).values()))
    )


def test_a_solvers_products_wait_for_the_resource_that_their_matrix_needed(shared):
    holders = shared.add_workers(2, resources={"GPU": 1})
    X = dc.encode(lazy(1, A.shape, (100, 300)), dc.Code(1, 1, 1, 2)).persist(resources={"GPU": 1})
    wait(X)
    needs = []
    watcher = shared.watch()
    watcher.strike(
        lambda w: needs.append(dict(shared.scheduler.workers[w].used_resources)),
        "coded-multiply",
        "processing",
    )
    assert_close(X.matvec(W), A @ W)
    assert watcher.multiplied_on <= set(holders)
    assert needs == [{"GPU": 1}]


def test_a_scheduler_that_blocks_our_handler_is_named(shared, monkeypatch):
    monkeypatch.setattr(shared.scheduler, "blocked_handlers", ["run_function"])
    with pytest.raises(dc.CodedError, match=r"`run_function`.*blocked-handlers"):
        dc.coded_matmul(A, W)
    monkeypatch.undo()


def test_workers_that_block_our_handler_are_named():
    with clusters.cluster(1) as cluster:
        cluster.client.run(lambda dask_worker: setattr(dask_worker, "blocked_handlers", ["run"]))
        with pytest.raises(dc.CodedError, match=r"`run`.*blocked-handlers"):
            dc.coded_matmul(A, W)


@pytest.mark.parametrize("code", [None, dc.Code(2, 1, 1, 4)])
def test_a_product_can_be_cloned_and_bound(shared, code, tmp_path):
    c = dc.coded_matmul(lazy(1, A.shape, (200, 300)), A.T, code=code)
    copy, after = clone(c), bind(c, dask.delayed(note)(tmp_path / "log"))
    assert len({c.name, copy.name, after.name}) == 3
    for each in dask.compute(c, copy, after):
        assert_close(each, A @ A.T)
    assert lines(tmp_path / "log") == ["ran"]
    np.testing.assert_allclose(copy.compute(scheduler="sync"), A @ A.T, atol=1e-9)
