"""With fewer samples than features, the cost of a fit follows the samples."""

import logging

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn import decomposition, linear_model

import dask_coded as dc
from dask_coded.ml import PCA, LogisticRegression, Ridge, RidgeCV, TruncatedSVD
from tests.support.losses import relative_error
from tests.support.matrices import dense

A, Y = dense(1, (60, 12_000)) + 3, dense(2, (60, 2))
WEIGHTS = np.r_[0, 0, np.linspace(0.5, 2, 58)]
close = np.testing.assert_allclose


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def lazy(a):
    return da.from_array(a, (25, -1), asarray=False)


@pytest.mark.parametrize("count", [0.9, None, 10])
@pytest.mark.parametrize("form", [np.asarray, lazy, lambda a: lazy(sparse.csr_matrix(a))])
def test_pca(count, form):
    a = A.clip(4.5) - 4.5
    own, theirs = PCA(count).fit(form(a)), decomposition.PCA(count, svd_solver="full").fit(a)
    for name in "explained_variance_ratio_", "singular_values_", "mean_", "noise_variance_":
        close(getattr(own, name), getattr(theirs, name), atol=1e-10, err_msg=name)
    close(own.components_[:59], theirs.components_[:59], atol=1e-9)
    close(own.components_ @ own.components_.T, np.eye(own.n_components_), atol=1e-12)


@pytest.mark.parametrize("solver", ["auto", "cholesky", "svd"])
@pytest.mark.parametrize(
    ("intercept", "weights"), [(True, None), (True, WEIGHTS), (False, WEIGHTS)]
)
def test_ridge(solver, intercept, weights):
    options = {"alpha": np.array([0.1, 1000]), "fit_intercept": intercept}
    own = Ridge(solver=solver, **options).fit(lazy(A), Y, weights)
    theirs = linear_model.Ridge(**options).fit(A, Y, weights)
    assert relative_error(own.coef_, theirs.coef_) < 1e-11
    close(own.intercept_, theirs.intercept_)


@pytest.mark.parametrize(("decades", "used"), [(0, "sparse_cg"), (3, "cholesky"), (7, "svd")])
def test_ridge_takes_the_cheapest_method_that_has_the_digits(decades, used):
    a = np.linalg.qr(dense(3, (60, 60)))[0] * np.logspace(0, -decades, 60) @ (A - 3)
    own = Ridge(0).fit(lazy(a), Y[:, 0])
    least = np.linalg.lstsq(a - a.mean(axis=0), Y[:, 0] - Y[:, 0].mean())[0]
    assert own.solver_ == used
    assert relative_error(own.coef_, least) < 1e-13 * 10**decades


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize(("intercept", "weights"), [(True, WEIGHTS + 1), (False, None)])
def test_ridge_cv(cv, intercept, weights):
    options = {"alphas": [10, 1e4, 1e6], "cv": cv, "fit_intercept": intercept}
    own = RidgeCV(**options).fit(lazy(A), Y, weights)
    theirs = linear_model.RidgeCV(**options).fit(A, Y, weights)
    for name in "alpha_", "best_score_", "coef_", "intercept_":
        close(getattr(own, name), getattr(theirs, name), atol=1e-9, err_msg=name)


def test_a_feature_that_would_swamp_the_samples_gram_matrix():
    a = np.column_stack([1e9 * Y[:, 1], A])
    assert Ridge().fit(a, Y[:, 0]).score(a, Y[:, 0]) > 0.9999
    with pytest.warns(dc.CodedWarning, match="Standardise"):
        RidgeCV().fit(a, Y[:, 0])


@pytest.mark.parametrize(
    ("make", "y", "name"),
    [
        (lambda: Ridge(), Y, "coef_"),
        (lambda: RidgeCV(), Y, "coef_"),
        (lambda: LogisticRegression(warm_start=True, tol=1e-7), Y[:, 0] > 0, "coef_"),
        (lambda: PCA(3, random_state=0), None, "components_"),
        (lambda: TruncatedSVD(20), None, "components_"),
    ],
)
def test_empty_columns_take_no_part(make, y, name, caplog):
    """Hashed features leave most columns empty."""
    small = sparse.coo_matrix(A[:, :200].clip(4) - 4)
    hashed = sparse.csr_matrix((small.data, (small.row, 500 * small.col + 99)), (60, 100_000))
    with caplog.at_level(logging.INFO, "dask_coded"):
        found = getattr(make().fit(lazy(hashed), y).fit(hashed, y), name)
    assert "columns have entries" in caplog.text
    close(found[:, 99::500], getattr(make().fit(small.toarray(), y), name), atol=1e-6)
    close(np.delete(found, np.s_[99::500], axis=1), 0, atol=1e-12)
