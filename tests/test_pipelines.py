"""Each pipeline finishes, with the right result, while a worker is frozen from midway."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import futures_of, wait
from scipy.sparse.linalg import svds
from sklearn import decomposition, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import dask_coded as dc
import dask_coded.xarray
from dask_coded.linalg.rows import Rows
from dask_coded.ml import PCA, LogisticRegression, Ridge
from dask_coded.stored.passes.operator import Operator

RNG = np.random.default_rng(0)
A = RNG.normal(size=(600, 24)) * np.r_[4, 3, 2, np.ones(21)] + 1
Y = A @ RNG.normal(size=24) + RNG.normal(size=600)
LABELS = A[:, 0] + 8 * RNG.normal(size=600) > 0
close = np.testing.assert_allclose


@pytest.fixture
def X():
    return da.from_array(A, (150, 24))


@pytest.fixture
def frozen_midway(cluster, monkeypatch):
    """Freeze a holder of chunks as a solver's first product returns, and leave it so."""
    product, frozen = Operator._product, []

    def freezing(self, a, b):
        result = product(self, a, b)
        if not frozen:
            frozen.append(freeze_a_holder(cluster))
        return result

    monkeypatch.setattr(Operator, "_product", freezing)
    yield
    assert frozen, "the solver made no product"


def freeze_a_holder(cluster):
    def holders(scheduler):
        shards = (task for task in scheduler.tasks.values() if task.prefix.name == "coded-chunk")
        return {worker.address for task in shards for worker in task.who_has or ()}

    worker = min(cluster.ask(holders))
    cluster.freeze(worker)
    return worker


def test_svds(frozen_midway, X):
    values = svds(dc.encode(X).as_operator(), 2, tol=1e-6)[1]
    close(np.sort(values), np.linalg.svdvals(A)[1::-1], rtol=1e-6)


@pytest.fixture(params=["persisted", "coded"])
def stranded(request, cluster, X):
    """Some of it lies on a frozen worker. Its source is one that can be computed again."""
    X = (dc.encode(X) if request.param == "coded" else X + 0).persist()
    wait(X)
    cluster.freeze(cluster.client.who_has(first := futures_of(X)[:1])[first[0].key][0])
    return X


def test_ridge(stranded):
    close(Ridge().fit(stranded, Y).predict(stranded), linear_model.Ridge().fit(A, Y).predict(A))


def test_a_search(stranded):
    def scores(pca, ridge, data):
        search = GridSearchCV(
            make_pipeline(pca, ridge), {"pca__n_components": [2]}, cv=2, error_score="raise"
        )
        return search.fit(data, Y).cv_results_["mean_test_score"]

    theirs = decomposition.PCA(svd_solver="full"), linear_model.Ridge()
    close(scores(PCA(), Ridge(), stranded), scores(*theirs, A), atol=1e-5)


@pytest.mark.parametrize(("source", "fault"), [("lazy", "freeze"), ("scattered", "kill")])
@pytest.mark.filterwarnings("ignore:A CodedArray on")
def test_a_fault_between_passes(cluster, X, monkeypatch, source, fault):
    if source == "scattered":
        X = da.from_delayed(cluster.client.scatter(A), A.shape, float)
    fold, struck = Rows.fold, []

    def striking(self, *arguments, **options):
        result = fold(self, *arguments, **options)
        if not struck:
            wait(kept := self.matrix if self.source is None else self.source)
            (first, *_) = futures_of(kept)
            struck.append(cluster.client.who_has([first])[first.key][0])
            getattr(cluster, fault)(struck[0])
        return result

    monkeypatch.setattr(Rows, "fold", striking)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(A, LABELS)
    close(LogisticRegression().fit(X, LABELS).coef_, theirs.coef_, atol=1e-6)
    assert struck


def test_xarray(cluster):
    weights = xr.DataArray(A.reshape(600, 4, 6), dims=("cell", "lat", "lon"))
    field = xr.DataArray(A[:50].reshape(50, 4, 6), dims=("time", "lat", "lon"))
    W = weights.chunk(cell=150).coded.encode(["lat", "lon"]).persist()
    wait(W.matrix)
    freeze_a_holder(cluster)
    assert "persisted" in repr(W)
    for result in (W @ field, W @ field.chunk(time=10), weights.coded.dot(field.chunk(time=10))):
        xr.testing.assert_allclose(result.compute(), xr.dot(weights, field), atol=1e-9)
