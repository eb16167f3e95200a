"""Dask's own tools work on our jobs."""

import asyncio
import json
import re
from urllib.request import urlopen

import dask
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster, futures_of, performance_report, wait
from distributed.diagnostics.progress import MultiProgress, Progress
from distributed.diagnostics.progressbar import TextProgressBar

import dask_coded as dc
from tests.support import clusters
from tests.support.clusters import LOCAL, until
from tests.support.matrices import assert_close, dense, lazy

A, MATRIX = lazy(1, (120, 90), 30), dense(1, (120, 90))
JOBS = {
    "plain": lambda a: dc.coded_matmul(a.T, a, chunks=30),
    "coded": lambda a: dc.coded_matmul(a.T, a, code=dc.Code(2, 1, 1, 3), chunks=45),
    "shards": lambda a: dc.encode(a, chunks=60),
}


def _on_go(chunk, fails):
    Event("go").wait()
    return chunk[1 / 0] if fails else chunk


@pytest.mark.parametrize("bar", [Progress, MultiProgress])
@pytest.mark.parametrize(
    "job", ["plain", pytest.param("coded", marks=pytest.mark.oldest), "shards"]
)
def test_a_progress_bar_ends_with_its_job(job, bar):
    with clusters.cluster(3) as cluster:
        scheduler, states = cluster.scheduler, []
        result = JOBS[job](A.map_blocks(_on_go, False, meta=A._meta)).persist()
        keys = [future.key for future in futures_of(result)]

        class Bar(bar):
            def stop(self, **how):
                super().stop(**how)
                states.extend(scheduler.tasks[key].state for key in keys)

        progress = Bar(keys, scheduler, complete=True)
        cluster.client.sync(progress.setup)
        Event("go").set()
        assert until(lambda: progress.status) == "finished"
        assert set(states) == {"memory"}


def test_the_text_bar_reaches_the_end_or_shows_the_failure(capsys):
    with clusters.cluster(3):
        assert TextProgressBar(futures_of(JOBS["plain"](A).persist())).status == "finished"
        assert "100% Completed" in capsys.readouterr().out
        c = dc.coded_matmul(np.array([[None]]), np.array([[1]], dtype=object))
        assert TextProgressBar(futures_of(c.persist())).status == "error"


@pytest.mark.filterwarnings("ignore:(A CodedArray|Stored data) on:dask_coded.CodedWarning")
def test_every_dashboard_page_and_the_performance_report(tmp_path, caplog):
    from distributed.dashboard.scheduler import applications

    with clusters.cluster(4) as cluster:
        address = cluster.client.dashboard_link.removesuffix("/status")
        # The other single plots are parts of the pages.
        pages = [each for each in applications if not re.match("/individual-(?!gr|prog)", each)]
        pages += ["/metrics", "/json/counts.json", "/info/main/workers.html"]

        def open_all():
            for page in pages:
                with urlopen(address + page) as response:
                    assert response.status == 200

        with performance_report(tmp_path / "report.html"):
            X = JOBS["shards"](A).persist()
            held = [X, (X @ MATRIX[0]).persist(), JOBS["coded"](A).persist()]
            held.append((dc.encode(A + 1).persist() @ MATRIX[0]).persist())
            wait(held)
            watcher = cluster.watch()
            watcher.strike(cluster.freeze, "coded-multiply", "processing")
            running = JOBS["plain"](A + 2).persist()
            cluster.client.gather(futures_of(running))
            cluster.kill(*watcher.victims)
            until(lambda: X.health().workers == 3 and not X.health().missing)
            held.append(JOBS["plain"](A.map_blocks(_on_go, False, meta=A._meta)).persist())
            open_all()
            Event("go").set()
            wait(held)
        assert "coded-multiply" in (tmp_path / "report.html").read_text()
        assert not [each.message for each in caplog.records if each.levelname == "ERROR"]


def test_monitors_count_the_tiles_that_wait():
    routes = [
        *dask.config.get("distributed.scheduler.http.routes"),
        "distributed.http.scheduler.api",
    ]
    with (
        dask.config.set({"distributed.scheduler.http.routes": routes}),
        clusters.cluster(1) as cluster,
    ):
        address = cluster.client.dashboard_link.removesuffix("/status")
        a = lazy(1, (400, 2), (1, 2)).persist()
        wait(a)
        cluster.watch().strike(cluster.freeze, "coded-multiply", "processing")
        future = cluster.client.compute(dc.coded_matmul(a, np.ones((2, 1)), chunks=1))

        def targets():
            with (
                urlopen(f"{address}/metrics") as page,
                urlopen(f"{address}/api/v1/adaptive_target") as api,
            ):
                (gauge,) = re.findall(
                    r"\ndask_scheduler_desired_workers (\S+)", page.read().decode()
                )
                asked = cluster.client.sync(cluster.client.scheduler.adaptive_target)
                return float(gauge), json.load(api)["workers"], asked

        until(lambda: min(targets()) > 5)
        future.cancel()


async def _use(client):
    c = dc.coded_matmul(A.T, A)
    assert_close(await client.compute(c), MATRIX.T @ MATRIX)
    assert dc.report(c).used
    X = client.persist(dc.encode(A, stragglers=1))
    await wait(X)
    assert (X.code.shards, X.health().can_lose) == (3, 1)
    assert_close(await client.compute(X @ MATRIX[0]), MATRIX @ MATRIX[0])


@pytest.mark.parametrize("scheduler", ["on its loop", "elsewhere"])
@pytest.mark.oldest
def test_an_asynchronous_client(scheduler):
    async def use(address):
        async with Client(address, asynchronous=True) as client:
            await _use(client)

    async def start_and_use():
        options = {"processes": False, "protocol": "tcp", "threads_per_worker": 1, **LOCAL}
        async with LocalCluster(n_workers=3, asynchronous=True, **options) as local:
            await use(local)

    with dask.config.set(clusters.PATIENT):
        if scheduler == "on its loop":
            asyncio.run(start_and_use())
        else:
            with clusters.cluster(3) as cluster:
                asyncio.run(use(cluster.client.scheduler.address))


def test_a_search_on_joblibs_dask_backend():
    """Its fits submit the same keys from several workers at once."""
    import joblib
    from sklearn import linear_model
    from sklearn.model_selection import GridSearchCV

    from dask_coded.ml import Ridge

    a, grid = dense(1, (900, 6)), {"alpha": np.logspace(-2, 3, 3)}
    y = a @ dense(2, 6) + dense(3, 900)
    with clusters.cluster(3):
        X = dc.encode(a).persist()
        wait(X)
        with joblib.parallel_config(backend="dask"):
            search = GridSearchCV(Ridge(), grid, cv=2, n_jobs=-1, error_score="raise").fit(X, y)
    expected = GridSearchCV(linear_model.Ridge(), grid, cv=2).fit(a, y)
    scores = (each.cv_results_["mean_test_score"] for each in (search, expected))
    np.testing.assert_allclose(*scores, atol=1e-4)
