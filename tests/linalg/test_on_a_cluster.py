"""Solvers iterate without tasks, and every pass outlives a slow, frozen or dead worker."""

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import futures_of, wait
from sklearn import linear_model

import dask_coded as dc
from dask_coded.linalg import spectrum
from dask_coded.linalg.rows import Centring, Rows
from dask_coded.ml import PCA, LogisticRegression, Ridge
from tests.support.clusters import PATIENT
from tests.support.collections import as_array
from tests.support.matrices import assert_close, dense, lazy

pytestmark = pytest.mark.filterwarnings(
    "ignore:(A CodedArray|Stored data) on:dask_coded.CodedWarning"
)

SHAPE = 400, 30
A = dense(1, SHAPE)
Y = A[:, 0] + dense(2, 400)


def kept(cluster, kind):
    X = lazy(1, SHAPE, (100, -1))
    with cluster.settings(PATIENT):
        wait(X := (dc.encode(X, stragglers=1) if kind == "coded" else X).persist())
    return X


def holder(cluster, X):
    first = futures_of(X)[0]
    return cluster.client.who_has([first])[first.key][0]


def ridge(X):
    assert_close(Ridge(solver="sparse_cg").fit(X, Y).predict(A), Ridge().fit(A, Y).predict(A))


def logistic(X):
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(A, Y > 0)
    np.testing.assert_allclose(LogisticRegression().fit(X, Y > 0).coef_, theirs.coef_, atol=1e-5)


def pca(X):
    values = PCA(2, svd_solver="arpack", random_state=0).fit(X).singular_values_
    assert_close(values, np.linalg.svdvals(A - A.mean(axis=0))[:2])


@pytest.mark.parametrize("kind", ["plain", "coded"])
@pytest.mark.oldest
def test_iterations_take_no_tasks(shared, kind, monkeypatch):
    X, watcher = kept(shared, kind), shared.watch()
    with shared.settings(PATIENT):
        for fit, passes in (ridge, 1), (logistic, 2), (pca, 2):
            watcher.reset()
            fit(X)
            assert watcher.starts("coded-pass") <= passes * X.npartitions, fit
        monkeypatch.setattr(spectrum, "DIRECT_COLUMNS", 0)
        watcher.reset()
        assert_close(dc.linalg.svd(X, 2, compute_uv=False), np.linalg.svdvals(A)[:2])
        assert watcher.starts("coded-pass") == 2 * X.npartitions


def test_a_worker_with_copies_of_all_chunks_does_only_its_share(shared):
    with shared.settings(PATIENT):
        homes = dict(zip(shared.workers, np.split(A, 4)))
        chunks = [shared.client.scatter(chunk, workers=[home]) for home, chunk in homes.items()]
        X = da.concatenate([da.from_delayed(each, (100, 30), float) for each in chunks])
        rows = Rows(X).kept()
        wait(shared.client.submit(len, futures_of(rows.matrix), workers=[min(shared.workers)]))
        centring = Centring(None, np.zeros(30))
        assert_close(rows.normal(A[:1].T, centring), A.T @ A @ A[:1].T)
    assert dc.report().used == 4


@pytest.fixture
def fit_with_a_fault(shared, monkeypatch):
    """Strike a worker that holds some of the matrix, between the first two iterations."""

    def fit_with_a_fault(fit, X, fault):
        iterate, struck = Rows.sum, []

        def striking(self, *arguments, **options):
            total = iterate(self, *arguments, **options)
            if not struck:
                struck.append(holder(shared, X))
                fault(*struck)
            return total

        monkeypatch.setattr(Rows, "sum", striking)
        fit(X)
        assert struck

    return fit_with_a_fault


@pytest.mark.parametrize(("fit", "kind"), [(ridge, "plain"), (logistic, "coded")])
def test_a_worker_freezes_between_two_iterations(shared, fit_with_a_fault, fit, kind):
    fit_with_a_fault(fit, kept(shared, kind), shared.freeze)


def test_a_worker_dies_between_two_iterations_with_rows_that_have_no_source(
    shared, fit_with_a_fault
):
    with shared.settings(PATIENT):
        wait(X := dc.encode(as_array(np.split(A, 4)), stragglers=1).persist())
    fit_with_a_fault(pca, X, shared.kill)


@pytest.mark.parametrize(
    ("fit", "kind", "fault"), [(ridge, "coded", "slow"), (logistic, "plain", "kill")]
)
def test_passes_fail_at_nothing_that_plain_dask_gets_through(
    shared, fit_with_a_fault, fit, kind, fault
):
    fit_with_a_fault(fit, kept(shared, kind), getattr(shared, fault))


@pytest.mark.parametrize("kind", ["plain", "coded"])
def test_linalg_with_a_frozen_worker(shared, kind):
    X = kept(shared, kind)
    shared.freeze(holder(shared, X))
    (u, s, vh), (q, r) = dask.compute(dc.linalg.svd(X.T), dc.linalg.qr(X))
    assert_close(u * s @ vh, A.T)
    assert_close(q @ r, A)
    assert_close(dc.linalg.lstsq(X, Y).x, np.linalg.lstsq(A, Y)[0])
    assert_close(dc.linalg.lstsq(A[:, :2], X).x, np.linalg.lstsq(A[:, :2], A)[0])
    assert_close(dc.linalg.cov(X, rowvar=False), np.cov(A.T))


@pytest.mark.parametrize("fault", [None, "freeze", "kill"])
def test_the_gram_operator(shared, fault):
    X, watcher = kept(shared, "coded"), shared.watch()
    operator = X.gram_operator()
    if fault:
        getattr(shared, fault)(holder(shared, X))
    assert_close(operator @ A[0], A.T @ (A @ A[0]))
    assert not watcher.starts("coded-multiply")
