"""Each pipeline finishes, with the right result, while a worker is frozen from midway."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import wait
from scipy.sparse.linalg import svds
from sklearn import decomposition, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import dask_coded as dc
import dask_coded.xarray
from dask_coded.array.operator import Operator
from dask_coded.ml import PCA, LogisticRegression, Ridge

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
    """Freeze a holder of shards as a solver's first product returns, and leave it so."""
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
        shards = (task for task in scheduler.tasks.values() if task.prefix.name == "coded-shard")
        return {worker.address for task in shards for worker in task.who_has or ()}

    worker = min(cluster.ask(holders))
    cluster.freeze(worker)
    return worker


def test_svds(frozen_midway, X):
    values = svds(dc.encode(X).as_operator(), 2, tol=1e-6)[1]
    close(np.sort(values), np.linalg.svdvals(A)[1::-1], rtol=1e-6)


def test_ridge(frozen_midway, X):
    close(Ridge().fit(X, Y).predict(X), linear_model.Ridge().fit(A, Y).predict(A), atol=1e-2)


def test_logistic_regression(frozen_midway, X):
    theirs = linear_model.LogisticRegression(tol=1e-8).fit(A, LABELS)
    close(LogisticRegression().fit(X, LABELS).coef_, theirs.coef_, atol=2e-3)


def test_pca(frozen_midway, X):
    own = PCA(3, random_state=0)
    theirs = decomposition.PCA(3, svd_solver="full")
    close(own.fit_transform(X).compute(), theirs.fit(A).transform(A), atol=1e-8)
    close(own.explained_variance_ratio_, theirs.explained_variance_ratio_)


def test_a_search_that_goes_on_encoding(frozen_midway, X):
    def scores(pca, ridge, data):
        search = GridSearchCV(
            make_pipeline(pca, ridge), {"pca__n_components": [2]}, cv=2, error_score="raise"
        )
        return search.fit(data, Y).cv_results_["mean_test_score"]

    theirs = decomposition.PCA(svd_solver="full"), linear_model.Ridge()
    close(scores(PCA(), Ridge(), X), scores(*theirs, A), atol=1e-5)


def test_xarray(cluster):
    weights = xr.DataArray(A.reshape(600, 4, 6), dims=("cell", "lat", "lon"))
    field = xr.DataArray(A[:50].reshape(50, 4, 6), dims=("time", "lat", "lon"))
    W = weights.chunk(cell=150).coded.encode(["lat", "lon"]).persist()
    wait(W.matrix)
    freeze_a_holder(cluster)
    assert "persisted" in repr(W)
    for result in (W @ field, W @ field.chunk(time=10), weights.coded.dot(field.chunk(time=10))):
        xr.testing.assert_allclose(result.compute(), xr.dot(weights, field), atol=1e-9)
