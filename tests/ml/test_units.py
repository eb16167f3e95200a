"""With default settings, the estimators give the converged answer on features in any units."""

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn import datasets, decomposition, linear_model
from sklearn.preprocessing import StandardScaler

import dask_coded as dc
from dask_coded.linalg import spectrum
from dask_coded.ml import PCA, LogisticRegression, Ridge
from tests.support.losses import relative_error
from tests.support.matrices import dense

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "ignore::scipy.linalg.LinAlgWarning"
)
SMALL = dense(1, (2000, 5))
SECONDS = 1.7e9 + np.random.default_rng(2).uniform(0, 3e7, 2000)
Y = SMALL @ [1, -2, 3, -4, 5] + (SECONDS - 1.7e9) / 1e7
SCALES = {
    "none": np.ones(300),
    "a few large": np.r_[np.full(5, 1000), np.ones(295)],
    "most zero": np.r_[np.geomspace(0.3, 3, 100), np.zeros(200)],
    "six decades": np.geomspace(1e-3, 1e3, 300),
}
close = np.testing.assert_allclose


@pytest.fixture(autouse=True, params=["direct", "wide"])
def method(request, monkeypatch):
    if request.param == "wide":
        monkeypatch.setattr(spectrum, "DIRECT_COLUMNS", 0)
    with dask.config.set(scheduler="sync"):
        yield


def lazy(*columns):
    return da.from_array(np.column_stack(columns), (500, -1))


def exact_ridge(x, y, alpha):
    """By a solver that sees the features without their units."""
    spread = x.std(axis=0)
    stacked = np.vstack([(x - x.mean(axis=0)) / spread, np.diag(np.sqrt(alpha) / spread)])
    return np.linalg.lstsq(stacked, np.r_[y - y.mean(), 0 * spread])[0] / spread


@pytest.mark.parametrize("stragglers", [0, 2])
@pytest.mark.oldest
def test_ridge_with_a_feature_in_unix_seconds(stragglers):
    X = lazy(SMALL, SECONDS)
    own, theirs = Ridge(stragglers=stragglers).fit(X, Y), linear_model.Ridge().fit(X.compute(), Y)
    close(own.coef_, theirs.coef_, rtol=1e-4)
    assert own.score(X, Y) > 0.9999


@pytest.mark.parametrize(
    "times",
    [[SECONDS * 1e9], [SECONDS * 1e-20], [SECONDS, SECONDS + 600 * SMALL[:, 0] ** 2]],
    ids=["nanoseconds", "tiny", "start and end"],
)
def test_ridge_with_other_clocks(times):
    X = lazy(SMALL, *times)
    x = X.compute()
    expected = (x - x.mean(axis=0)) @ exact_ridge(x, Y, 1) + Y.mean()
    close(Ridge(stragglers=2).fit(X, Y).predict(x), expected, atol=1e-3)


def test_ridge_without_a_penalty_takes_the_least_norm():
    X = lazy(SMALL, SMALL[:, 0], np.full(2000, 7.0))
    close(
        Ridge(0, stragglers=2).fit(X, Y).coef_,
        linear_model.LinearRegression().fit(X.compute(), Y).coef_,
        atol=1e-5,
    )


def test_a_huge_feature_that_is_given_twice_gets_two_equal_shares():
    coef = Ridge().fit(lazy(SMALL, SECONDS, SECONDS), Y).coef_
    close(coef[-2:], [0.5e-7, 0.5e-7], rtol=1e-3)


def test_ridge_with_more_features_than_samples():
    x, y = dense(1, (20, 50)) * np.linspace(1, 5, 50), dense(2, 20)
    close(Ridge(stragglers=2).fit(x, y).coef_, linear_model.Ridge().fit(x, y).coef_, atol=1e-6)


def few_samples(change):
    x = dense(1, (40, 300))
    y = x[:, :5] @ np.arange(1.0, 6)
    return x * SCALES[change], y


@pytest.mark.parametrize("change", SCALES)
@pytest.mark.parametrize("alpha", [0, 1e-16])
def test_of_the_many_exact_fits_ridge_takes_the_least(change, alpha):
    x, y = few_samples(change)
    least = np.linalg.lstsq(x - x.mean(axis=0), y - y.mean(), rcond=1e-12)[0]
    assert relative_error(Ridge(alpha, stragglers=1).fit(x, y).coef_, least) < 1e-4


@pytest.mark.parametrize("change", ["none", "a few large"])
def test_logistic_regression_on_classes_that_separate(change):
    x, y = few_samples(change)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x, y > 0)
    assert relative_error(LogisticRegression(max_iter=300).fit(x, y > 0).coef_, theirs.coef_) < 1e-2


def test_a_feature_that_varies_in_its_last_digits():
    steps = np.arange(2000) % 4
    model = Ridge(stragglers=2)
    close(model.fit(lazy(1e14 + steps, SMALL), 3 * steps).coef_[0], 3, rtol=2e-2)
    with pytest.warns(dc.CodedWarning, match=r"Features \[0\].*rounding"):
        model.fit(lazy(1e15 + steps, SMALL), 3 * steps)


def test_features_that_given_shards_have_drowned_are_named():
    X = dc.encode(lazy(SMALL, SECONDS * 1e9), dc.Code(1, 1, 2, 4))
    with pytest.warns(dc.CodedWarning) as caught:
        Ridge().fit(X, Y)
    assert "Features [0, 1, 2, 3, 4]" in str(caught[-1].message)


def test_logistic_regression_with_a_feature_in_unix_seconds():
    x, y = np.column_stack([SMALL, SECONDS]), Y + 5 * dense(3, 2000) > 1
    scaled = StandardScaler().fit_transform(x)
    theirs = linear_model.LogisticRegression(C=1e9, tol=1e-10).fit(scaled, y)
    own = LogisticRegression(C=1e9, stragglers=2).fit(lazy(x), y)
    close(own.predict_proba(x), theirs.predict_proba(scaled), atol=5e-3)


def test_logistic_regression_on_unscaled_data():
    x, y = datasets.load_wine(return_X_y=True)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    close(
        LogisticRegression(stragglers=1).fit(x, y).predict_proba(x),
        theirs.predict_proba(x),
        atol=2e-2,
    )


def test_pca_of_a_flat_spectrum():
    x = dense(1, (5000, 200)) * np.linspace(1.5, 1, 200)
    own, theirs = PCA(10, random_state=0, stragglers=2).fit(lazy(x)), decomposition.PCA(10).fit(x)
    close(own.components_, theirs.components_, atol=1e-5)
    close(own.explained_variance_ratio_, theirs.explained_variance_ratio_)
    close(own.noise_variance_, theirs.noise_variance_)


def test_pca_with_a_feature_in_unix_seconds():
    x = np.column_stack([SMALL * [5, 4, 3, 2, 1], SECONDS])
    own, theirs = PCA(3, stragglers=2).fit(lazy(x)), decomposition.PCA(3, svd_solver="full").fit(x)
    close(own.components_, theirs.components_, atol=1e-5)
    close(own.explained_variance_, theirs.explained_variance_, rtol=1e-5)


@pytest.mark.parametrize("unit", [1, 1e6])
def test_pca_with_unix_time_among_many_features(unit):
    x = np.column_stack([SECONDS * unit, SMALL * [5, 4, 3, 2, 1], dense(3, (2000, 80))])
    own = PCA(3, random_state=0, stragglers=2).fit(lazy(x))
    theirs = decomposition.PCA(3, svd_solver="full").fit(x)
    close(own.components_, theirs.components_, atol=1e-3)
    close(own.explained_variance_, theirs.explained_variance_, rtol=1e-4)
    close(own.noise_variance_, theirs.noise_variance_, rtol=1e-4)
