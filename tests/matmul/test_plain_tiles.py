"""A plain tile is one ordinary task, which gets a backup when it is late."""

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Event, wait

import dask_coded as dc
from tests.support.clusters import PATIENT, until
from tests.support.matrices import assert_close, dense, lazy

A, B = lazy(1, (120, 90), (30, 90)), lazy(2, (90, 100), (90, 50))
EXPECTED = dense(1, (120, 90)) @ dense(2, (90, 100))


@pytest.mark.parametrize(("workers", "side"), [(100, 20_000), (300, 40_000), (1000, 60_000)])
def test_no_more_work_is_planned_than_dasks(workers, side):
    plan = dc.plan((side, side), (side, side), workers=workers)
    assert plan.seconds <= 1.01 * plan.dask_seconds
    assert plan.stragglers == 4
    assert "spare" not in repr(plan)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16", "i1", "?"])
@pytest.mark.parametrize("inner", [90, 40])
def test_the_answers_are_numpys(dtype, inner):
    x = (dense(3, (2, 20, 90)) > 1).astype(dtype)
    a = da.from_array(x, chunks=(1, 10, inner))
    for pick in (
        lambda x: (x, x[0].T),
        lambda x: (x[0].T, x[0]),
        lambda x: (x[0], x[1, 0]),
        lambda x: (x[0, 0], x[1, 0]),
    ):
        result, expected = dc.coded_matmul(*pick(a), stragglers=1), np.matmul(*pick(x))
        assert not any("decode" in key[0] for key in result.dask)
        np.testing.assert_array_equal(result.compute(), expected, strict=True)


def test_each_product_runs_once_and_is_reported(cluster):
    c = dc.coded_matmul(A, B, chunks=(30, 50))
    with cluster.settings(PATIENT):
        for _ in range(2):
            assert_close(c.compute(), EXPECTED)
            report = dc.report(c)
            assert (report.started, report.used, report.backups) == (8, 8, 0)
            assert report.predicted_seconds > 0
            cluster.assert_clean()


@pytest.mark.oldest
def test_two_workers_may_freeze_in_a_chain_with_a_coded_product(cluster):
    watcher = cluster.watch()
    watcher.strike(cluster.freeze, "coded-multiply", "processing")
    watcher.strike(cluster.freeze, "coded-multiply", "memory", after=1)
    c = dc.coded_matmul(A, B, chunks=(30, 50), stragglers=2)
    chained = dc.coded_matmul(c, B.T, code=dc.Code(2, 1, 1, 4))
    assert_close(chained.compute(), EXPECTED @ dense(2, (90, 100)).T)
    assert len(watcher.victims) == 2
    assert dc.report(c).backups
    cluster.assert_clean()


def test_reading_a_persisted_sum_keeps_its_report(cluster):
    wait(X := dc.encode(lazy(3, (4000, 20), (500, 20))).persist())
    c = X.T @ np.ones(4000)
    assert c.name.startswith("coded-sum")
    kept = c.persist()
    wait(kept)
    used = dc.report(c).used
    wait(c.persist())
    assert dc.report(c).used == used > 1


def _held(chunk, block_id=None):
    if block_id == (0, 0):
        Event("go").wait()
    return chunk


def test_parts_of_a_product_that_run_together_share_a_report(cluster):
    with cluster.settings(PATIENT):
        watcher = cluster.watch()
        c = dc.coded_matmul(A.map_blocks(_held, meta=A._meta), B, chunks=(30, 50))
        first = c[:60].persist()
        until(lambda: watcher.finished["coded-multiply"] == 2)
        wait(c[60:].persist())
        Event("go").set()
        wait(first)
    assert dc.report(c).used == 8


def test_a_restricted_product_avoids_a_frozen_worker(cluster):
    allowed = cluster.workers[:2]
    dc.coded_matmul(A, B, chunks=(60, 50)).compute()
    cluster.freeze(allowed[0])
    until(
        lambda: (
            cluster.ask(lambda _: cluster.plugin.wake()) and cluster.phase(allowed[0]) == "FROZEN"
        )
    )
    watcher = cluster.watch()
    c = dc.coded_matmul(dense(1, (120, 90)), dense(2, (90, 100)), chunks=(30, 50))
    with dask.annotate(workers=allowed, allow_other_workers=True):
        assert_close(c.compute(), EXPECTED)
    assert allowed[0] not in watcher.multiplied_on
