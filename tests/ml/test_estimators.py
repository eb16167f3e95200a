import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, decomposition, linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import dask_coded as dc
from dask_coded.linalg import spectrum
from dask_coded.ml import PCA, LogisticRegression, Ridge, RidgeCV, TruncatedSVD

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
    "sparse": lambda a: da.from_array(sparse.csr_matrix(a), (40, -1), asarray=False),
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
    """Fit as if there were too many features for a Gram matrix."""
    monkeypatch.setattr(spectrum, "DIRECT_COLUMNS", 0)


@pytest.mark.parametrize(
    "estimator", [Ridge(), RidgeCV(), LogisticRegression(), PCA(), TruncatedSVD()], ids=str
)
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
    own = PCA(3, whiten=whiten, random_state=1, n_oversamples=30)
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
    clone(estimator).fit(read_once(A, 30), None if y is None else da.from_array(y))
    assert ran["coded-pass"] == 3 or isinstance(estimator, LogisticRegression)


@pytest.mark.parametrize("solver", ["auto", "cholesky", "svd", "sparse_cg", "lsqr"])
def test_each_solver_with_a_penalty_for_each_target(kind, solver):
    own = Ridge([0.1, 10, 1000], solver=solver).fit(kind(A), Y, WEIGHTS)
    close(
        own.coef_, linear_model.Ridge(np.array([0.1, 10, 1000])).fit(A, Y, WEIGHTS).coef_, atol=1e-8
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"alpha_per_target": True}, {"cv": 4}, {"cv": KFold(3, shuffle=True, random_state=0)}],
    ids=str,
)
@pytest.mark.parametrize(("intercept", "weights"), [(True, None), (False, None), (True, WEIGHTS)])
def test_ridge_cv_agrees(kind, options, intercept, weights, ran):
    settings = {"alphas": np.geomspace(0.01, 100, 9), "fit_intercept": intercept, **options}
    own = RidgeCV(**settings).fit(kind(A), Y, weights)
    theirs = linear_model.RidgeCV(**settings).fit(A, Y, weights)
    for name in "alpha_", "best_score_", "coef_", "intercept_":
        close(getattr(own, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    if kind is KINDS["sparse"]:  # whose chunks are whole rows already
        assert ran["coded-pass"] == (3 if "cv" in options else 6)


@pytest.mark.parametrize("solver", ["auto", "newton-cholesky", "lbfgs"])
@pytest.mark.parametrize("class_weight", ["balanced", {"a": 5}], ids=str)
def test_class_weights(kind, solver, class_weight):
    own = LogisticRegression(class_weight=class_weight, solver=solver)
    theirs = linear_model.LogisticRegression(
        class_weight=class_weight, solver="newton-cholesky", tol=1e-12
    )
    own.fit(kind(A), da.from_array(LABELS, 25))
    close(own.predict_proba(A), theirs.fit(A, LABELS).predict_proba(A), atol=2e-5)


def test_a_warm_start_begins_at_the_last_fit():
    model = LogisticRegression(warm_start=True).fit(A, LABELS)
    coef, (cold,) = model.coef_, model.n_iter_
    assert model.fit(A, LABELS).n_iter_[0] == 0 < cold
    close(model.coef_, coef, atol=1e-6)


@pytest.mark.parametrize("count", [0.6, 0.99, None])
def test_pca_by_a_share_of_the_variance(kind, count):
    own, theirs = PCA(count).fit(kind(A)), decomposition.PCA(count).fit(A)
    close(own.components_, theirs.components_, atol=1e-9, strict=True)
    close(own.noise_variance_, theirs.noise_variance_)


@pytest.mark.parametrize("algorithm", ["auto", "covariance_eigh", "full", "randomized"])
def test_truncated_svd_agrees(kind, algorithm):
    own = TruncatedSVD(3, algorithm=algorithm, n_oversamples=1, random_state=0)
    theirs = decomposition.TruncatedSVD(3, algorithm="arpack").fit(A)
    scores = own.fit_transform(kind(A))
    for name in (name for name in vars(theirs) if name.endswith("_")):
        close(getattr(own, name), getattr(theirs, name), atol=1e-6, err_msg=name)
    close(own.inverse_transform(scores), theirs.inverse_transform(theirs.transform(A)), atol=1e-6)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_defaults_give_the_converged_answer_on_bundled_data(name):
    x, y = getattr(datasets, f"load_{name}")(
        return_X_y=True, **{"scaled": False} if name == "diabetes" else {}
    )
    X, near = da.from_array(x, (len(x) // 2, -1)), {"rtol": 1e-5, "atol": 1e-5}
    close(Ridge().fit(X, y).coef_, linear_model.Ridge(solver="svd").fit(x, y).coef_, **near)
    close(
        PCA(4).fit(X).components_,
        decomposition.PCA(4, svd_solver="full").fit(x).components_,
        **near,
    )
    y = y > 140 if name == "diabetes" else y
    own = LogisticRegression().fit(X, y)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-13).fit(x, y)
    close(own.coef_, theirs.coef_, **near)
    close(own.predict_proba(x), theirs.predict_proba(x), **near)


def test_a_weak_penalty_converges_too():
    x, y = datasets.load_iris(return_X_y=True)
    theirs = linear_model.LogisticRegression(C=1e4, solver="newton-cholesky", tol=1e-13).fit(x, y)
    close(LogisticRegression(C=1e4).fit(x, y).coef_, theirs.coef_, rtol=1e-4)


def test_a_verbose_fit_shows_bars(capsys):
    LogisticRegression(verbose=1).fit(da.from_array(A, 30), LABELS)
    shown = capsys.readouterr().out
    assert "100% Completed" in shown
    assert "100% Converged" in shown


def test_pickles_carry_their_format():
    state = Ridge().__getstate__()
    assert vars(pickle.loads(pickle.dumps(Ridge()))) == vars(Ridge())
    with pytest.raises(dc.CodedError, match="format 3"):
        Ridge().__setstate__(state | {"_dask_coded_format": 3})


def test_grid_search_over_a_pipeline(kind):
    def search(pca, model):
        pipeline = make_pipeline(pca(random_state=0), model(tol=1e-6))
        grid = {"pca__n_components": [1, 4]}
        return GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", error_score="raise")

    own = search(PCA, LogisticRegression).fit(kind(A), LABELS)
    theirs = search(decomposition.PCA, linear_model.LogisticRegression).fit(A, LABELS)
    close(own.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-3)
    assert own.predict(kind(A)).tolist() == theirs.predict(A).tolist()


@pytest.mark.parametrize(
    ("estimator", "y", "remedy"),
    [
        (Ridge(max_iter=1), Y, "max_iter"),
        (LogisticRegression(max_iter=1), LABELS, "max_iter"),
        (PCA(1, svd_solver="arpack", n_oversamples=0, iterated_power=0), None, "iterated_power"),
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
        (lambda X: Ridge([1, 2]).fit(X, Y), "`alpha`"),
        (lambda X: Ridge(solver="saga").fit(X, Y), "`solver` must be one of"),
        (lambda X: Ridge().fit(X, da.from_array(Y) * np.nan), "y contains NaN"),
        (lambda X: Ridge().fit(X, Y, da.from_array(-WEIGHTS)), "negative"),
        (lambda X: Ridge().fit(X, Y, 0 * WEIGHTS), "all zero"),
        (lambda X: RidgeCV(cv=ShuffleSplit()).fit(X, Y), "`cv`"),
        (lambda X: RidgeCV().fit(da.zeros((9000, 9000)), np.ones(9000)), "limit is 8,192"),
        (lambda X: LogisticRegression().fit(X, da.from_array(Y[:, 0])), "continuous"),
        (lambda X: LogisticRegression(class_weight={"z": 2}).fit(X, LABELS), "class_weight"),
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
        (lambda X: PCA(1.5).fit(X), "`n_components`"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(dc.CodedError, match=words):
        call(da.from_array(A))
