"""`report` tells what the scheduler saw."""

import sys
from dataclasses import replace
from datetime import UTC, datetime

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import wait

import dask_coded as dc
from tests.support.clusters import PATIENT, until
from tests.support.matrices import lazy

pytestmark = pytest.mark.filterwarnings(
    "ignore:(A CodedArray|Stored data) on:dask_coded.CodedWarning"
)

A, B = lazy(1, (120, 90), -1), lazy(2, (90, 100), -1)
CODE = dc.Code(3, 2, 1, 8)


def test_a_healthy_job_has_no_backups(cluster):
    c, before = dc.coded_matmul(A, B, code=CODE, chunks=60), datetime.now(UTC)
    with cluster.settings(PATIENT):
        (c + 1).sum().compute()
    report = dc.report(c + 1)
    assert (report.started, report.used, report.backups) == (24, 24, 0)
    assert sum(worker.used for worker in report.workers.values()) == 24
    assert report.predicted_seconds == dc.plan(A, B, code=CODE, chunks=60).seconds
    assert "24 products started, 24 used, 0 backups." in repr(report)
    assert dc.report() == report
    (job,) = report.jobs
    assert job.client == cluster.client.id
    assert before <= job.started <= datetime.now(UTC)
    assert f"Started at {job.started:%Y-%m-%d %H:%M:%S}" in repr(report)


def test_a_lost_worker_is_named_in_text_html_and_plot(cluster):
    watcher = cluster.watch()
    watcher.strike(cluster.kill, "coded-multiply", "processing")
    dc.coded_matmul(A, B, code=CODE, chunks=-1).compute()
    report, (victim,) = dc.report(), watcher.victims
    assert report.workers[victim].events[-1][1] == "lost"
    assert (report.workers[victim].used, report.workers[victim].unused) == (0, 1)
    assert "lost at" in next(line for line in repr(report).splitlines() if victim in line)

    hostile = replace(report, workers={"<script>": report.workers[victim]})._repr_html_()
    assert "&lt;script&gt;" in hostile
    assert "<script>" not in hostile

    ax = report.plot()
    assert {"product, used", "decoding", "abandoned", "lost"} <= {
        *ax.get_legend_handles_labels()[1]
    }
    assert f"{report.workers[victim].name} ({victim})" in repr(report)
    names = [each.get_text() for each in ax.get_yticklabels()]
    assert names == [each.name for each in report.workers.values()]
    assert all(name.startswith("worker") for name in names)


def test_a_solver_is_reported_as_its_latest_jobs(cluster):
    X = dc.encode(A, CODE).persist()
    until(lambda: X.health().workers == 8)
    watcher = cluster.watch()
    watcher.strike(cluster.freeze, "coded-multiply", "processing")
    for number in range(3):
        (X @ np.full(90, number)).compute()
    report = dc.report(last=3)
    assert report.used == 9
    assert report.predicted_seconds > 0
    assert report.backups >= 1
    assert report.workers[watcher.victims[0]].events


def test_what_cannot_be_reported_says_why(cluster, monkeypatch):
    c = dc.coded_matmul(A, B)
    with pytest.raises(dc.CodedError, match="Compute the result first"):
        dc.report(c)
    with pytest.raises(TypeError, match="Pass the lazy array"):
        dc.report(c.compute())
    with dask.config.set(scheduler="sync"), pytest.raises(ValueError, match="Only a cluster"):
        dc.report(c)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "dask_coded.reporting.timeline", raising=False)
    monkeypatch.delattr("dask_coded.reporting.timeline", raising=False)
    with pytest.raises(ImportError, match=r"dask-coded\[plot\]"):
        dc.report(c).plot()


def test_a_job_lasts_until_its_parts_are_summed(cluster):
    c = dc.encode(np.ones((60, 4)), stragglers=2).persist().T @ da.ones((60, 70), chunks=-1)
    np.testing.assert_allclose(c.persist().compute(), 60)
    assert c.name in {run.key[0] for run in dc.report(c)._runs}
    assert c.name.startswith("coded-sum")


def test_all_that_a_block_runs_is_one_job(cluster):
    with cluster.settings(PATIENT):
        dc.coded_matmul(A, B, chunks=-1).compute()
        with dc.protect():
            wait(X := dc.encode(A + 1, stragglers=1).persist())
            (X @ np.ones(90)).compute()
            X.matvec(np.ones(90))
    report = dc.report()
    assert (len(report.jobs), report.used) == (1, 16)
    assert report.jobs[0].seconds == report.seconds
    assert dc.report(last=2).used == 17
    assert "The 2 jobs took" in repr(dc.report(last=2))


def test_storing_counts_its_backups_and_has_no_columns_for_products(cluster):
    cluster.watch().strike(cluster.freeze, "coded-chunk", "processing")
    wait(_kept := dc.persist(lazy(1, (120, 90), (15, 90)), stragglers=1))
    report = dc.report()
    assert report.backups == len(report.task_backups) > 0
    assert "products used" not in repr(report)


def test_a_protected_product_keeps_its_prediction(cluster):
    with dc.protect():
        dc.coded_matmul(A, B).compute()
    assert dc.report().predicted_seconds == dc.plan(A, B).seconds
