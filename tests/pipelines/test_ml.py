import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.sparse.linalg import aslinearoperator
from sklearn import decomposition, linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import dask_coded as dc
from dask_coded.ml import PCA, LogisticRegression, Ridge, data, solvers

RNG = np.random.default_rng(0)
A = RNG.normal(size=(90, 6)) * np.linspace(1, 2, 6) + 3
Y = (A - 3) @ RNG.normal(size=(6, 3)) + RNG.normal(size=(90, 3))
LABELS = np.array(["a", "b", "c"])[Y.argmax(axis=1)]
WEIGHTS = RNG.uniform(0, 3, 90)
FITS = [(Ridge(), Y), (LogisticRegression(), LABELS), (PCA(n_oversamples=1, random_state=0), None)]
KINDS = {
    "numpy": np.asarray,
    "dask": lambda a: da.from_array(a, (40, 4)),
    "coded": lambda a: dc.encode(a, stragglers=2),
}
close = np.testing.assert_allclose


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def wide(monkeypatch):
    """Fit as if there were too many features for a QR."""
    monkeypatch.setattr(data, "FACTORED_FEATURES", 0)


@pytest.mark.parametrize("estimator", [Ridge(), LogisticRegression(), PCA()], ids=str)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_check_estimator(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], Y * [1e-6, 1, 1e6]], ids=["1d", "1", "3"])
@pytest.mark.parametrize(
    ("intercept", "weights"), [(True, None), (True, WEIGHTS), (False, WEIGHTS)]
)
def test_ridge_agrees(kind, y, intercept, weights):
    own = Ridge(3.0, fit_intercept=intercept, tol=1e-11).fit(kind(A), y, weights)
    theirs = linear_model.Ridge(3.0, fit_intercept=intercept).fit(A, y, weights)
    close(own.coef_, theirs.coef_, strict=True)
    close(own.intercept_, theirs.intercept_)
    close(own.predict(kind(A)), theirs.predict(A), rtol=1e-6, strict=True)


@pytest.mark.parametrize("y", [LABELS, LABELS == "a"], ids=["multinomial", "binary"])
@pytest.mark.parametrize(("intercept", "weights"), [(True, None), (False, WEIGHTS)])
def test_logistic_regression_agrees(kind, y, intercept, weights):
    settings = {"C": 0.1, "fit_intercept": intercept, "tol": 1e-8, "max_iter": 1000}
    own = LogisticRegression(**settings).fit(kind(A), y, weights)
    theirs = linear_model.LogisticRegression(**settings).fit(A, y, weights)
    close(own.coef_, theirs.coef_, atol=1e-5, strict=True)
    close(own.intercept_, theirs.intercept_, atol=1e-4, strict=True)
    close(own.predict_proba(kind(A)), theirs.predict_proba(A), atol=1e-5)
    assert own.predict(kind(A)).tolist() == theirs.predict(A).tolist()


@pytest.mark.parametrize("shape", [(80, 30), (30, 80), (80, 6)])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca_agrees(kind, shape, whiten, rng):
    a = rng.normal(size=shape) + 100
    own = PCA(3, whiten=whiten, random_state=1)
    theirs = decomposition.PCA(3, whiten=whiten, svd_solver="full").fit(a)
    scores = own.fit_transform(kind(a))
    assert type(scores) is (np.ndarray if kind is np.asarray else da.Array)
    for name in (name for name in vars(theirs) if name.endswith("_")):
        close(getattr(own, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    close(scores, theirs.transform(a), atol=1e-8)
    close(own.transform(kind(a)), theirs.transform(a), atol=1e-8)
    close(own.inverse_transform(scores), theirs.inverse_transform(theirs.transform(a)))


@pytest.mark.parametrize(("estimator", "y"), FITS)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_other_types(kind, estimator, y, dtype):
    a = A.astype(dtype)
    own, double = (clone(estimator).fit(x, y) for x in (kind(a), a.astype(float)))
    name = "components_" if y is None else "coef_"
    assert getattr(own, name).dtype == ("float32" if dtype == "float32" else "float64")
    close(getattr(own, name), getattr(double, name), atol=1e-2)


@pytest.mark.parametrize(("estimator", "y"), FITS)
def test_the_source_is_read_once_and_not_gathered(estimator, y, read_once, ran, monkeypatch):
    compute = da.Array.compute

    def narrow_only(self, **options):
        assert self.size < A.size, "X was gathered"
        return compute(self, **options)

    monkeypatch.setattr(da.Array, "compute", narrow_only)
    estimator = clone(estimator).set_params(stragglers=1)
    if y is None:
        estimator.fit_transform(read_once(A, 30)).compute()
    else:
        estimator.fit(read_once(A, 30), da.from_array(y))
    assert ran["coded-cut"] == 1


def test_the_ridge_solver_takes_any_operator():
    fit = solvers.ridge(solvers.Centred(aslinearoperator(A), np.ones(90)), Y, tol=1e-11)
    close(fit.coef, linear_model.Ridge().fit(A, Y).coef_)


def test_grid_search_over_a_pipeline(kind):
    def search(pca, model):
        pipeline = make_pipeline(pca(random_state=0), model(tol=1e-6))
        grid = {"pca__n_components": [1, 4]}
        return GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", error_score="raise")

    own = search(PCA, LogisticRegression).fit(kind(A), LABELS)
    theirs = search(decomposition.PCA, linear_model.LogisticRegression).fit(A, LABELS)
    close(own.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-3)
    assert own.predict(kind(A)).tolist() == theirs.predict(A).tolist()


def test_a_dask_dataframe_predicts_and_names_the_remedy_for_fitting():
    dd = pytest.importorskip("dask.dataframe")
    frame, model = dd.from_pandas(pd.DataFrame(A), npartitions=2), Ridge().fit(A, Y)
    close(model.predict(frame), model.predict(A))
    with pytest.raises(dc.CodedError, match="compute_chunk_sizes"):
        model.fit(frame, Y)


@pytest.mark.parametrize(
    ("estimator", "y", "remedy"),
    [
        (Ridge(max_iter=1), Y, "max_iter"),
        (LogisticRegression(max_iter=1), LABELS, "max_iter"),
        (PCA(1, n_oversamples=0, iterated_power=0), None, "iterated_power"),
    ],
)
def test_a_solver_that_stops_early_warns(wide, estimator, y, remedy):
    with pytest.warns(ConvergenceWarning, match=remedy) as caught:
        estimator.fit(A, y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("estimator", "y"), FITS)
@pytest.mark.parametrize("hole", [np.nan, np.inf])
def test_holes_are_refused(kind, estimator, y, hole):
    a = A.copy()
    a[3, 2] = hole
    with pytest.raises(dc.CodedError, match=r"NaN|infinity"):
        clone(estimator).fit(kind(a), y)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda X: Ridge(-1).fit(X, Y), "`alpha`"),
        (lambda X: Ridge([1, 2, 3]).fit(X, Y), "`alpha`"),
        (lambda X: Ridge(fit_intercept="no").fit(X, Y), "`fit_intercept`"),
        (lambda X: Ridge(max_iter=0).fit(X, Y), "`max_iter`"),
        (lambda X: Ridge().fit(X, Y[1:]), "90 samples, and y has 89"),
        (lambda X: Ridge().fit(X, Y, -WEIGHTS), "negative"),
        (lambda X: Ridge().fit(X[:, 0], Y), "matrix"),
        (lambda X: Ridge().fit(X * 1j, Y), "real"),
        (lambda X: Ridge().fit(A, Y).predict(X[:, 1:]), "5 features"),
        (lambda X: LogisticRegression(C=0).fit(X, LABELS), "`C`"),
        (lambda X: LogisticRegression().fit(X, np.zeros(90)), "one class"),
        (lambda X: PCA(7).fit(X), "n_features=6"),
        (lambda X: PCA(0.9).fit(X), "`n_components`"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(dc.CodedError, match=words):
        call(da.from_array(A))
