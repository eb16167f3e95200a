"""Data as people bring it to the estimators."""

import pickle

import dask
import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import wait
from scipy import sparse
from sklearn import decomposition, linear_model
from sklearn.model_selection import cross_val_score

import dask_coded as dc
from dask_coded.ml import PCA, LogisticRegression, Ridge, RidgeCV
from tests.support.matrices import dense

dd = pytest.importorskip("dask.dataframe")
A = dense(1, (120, 4))
Y = A @ [1, -2, 3, 0] + dense(2, 120)
FRAME = pd.DataFrame(
    {
        "size": A[:, 0],
        "flag": A[:, 1] > 0,
        "count": pd.array((10 * A[:, 2]).astype(int), dtype="Int64"),
        "y": Y,
        "kind": np.where(Y > 0, "yes", "no"),
    }
)
FEATURES = ["size", "flag", "count"]
close = np.testing.assert_allclose


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("y_as", ["same", "other partitions", "numpy"])
def test_a_dask_dataframe_of_mixed_columns(partitions, y_as):
    frame = dd.from_pandas(FRAME, npartitions=partitions)
    y = {"same": frame.y, "other partitions": dd.from_pandas(FRAME.y, npartitions=2), "numpy": Y}
    for ours, theirs in (
        (Ridge(), linear_model.Ridge()),
        (RidgeCV(cv=3), linear_model.RidgeCV(cv=3)),
    ):
        ours.fit(frame[FEATURES], y[y_as])
        assert ours.feature_names_in_.tolist() == FEATURES
        close(
            ours.predict(frame[FEATURES]), theirs.fit(FRAME[FEATURES], Y).predict(FRAME[FEATURES])
        )


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_labels_in_a_dask_series(dtype):
    frame = dd.from_pandas(FRAME.astype({"kind": dtype}), npartitions=3)
    model = LogisticRegression().fit(frame[FEATURES], frame.kind)
    theirs = linear_model.LogisticRegression(tol=1e-10).fit(FRAME[FEATURES], FRAME.kind)
    assert model.classes_.tolist() == ["no", "yes"]
    close(model.coef_, theirs.coef_, atol=1e-5)


def test_a_column_of_text_is_named():
    with pytest.raises(dc.CodedError, match=r"\['kind'\] of X"):
        PCA().fit(dd.from_pandas(FRAME, npartitions=2))


def test_unknown_sizes_with_an_empty_chunk():
    kept = (np.arange(120) >= 30) & (Y > -2)
    x, y, mask = (da.from_array(each, (30, 2)[: each.ndim]) for each in (A, Y, kept))
    close(Ridge().fit(x[mask], y[mask]).coef_, linear_model.Ridge().fit(A[kept], Y[kept]).coef_)
    assert PCA().fit(x[mask]).n_samples_ == kept.sum()
    with pytest.raises(dc.CodedError, match="same partitions"):
        Ridge().fit(x[mask], y[~mask])


def test_sparse_chunks_are_centred_and_never_dense():
    """Dense, these would be 32 GB."""
    rng, shape = np.random.default_rng(0), (40_000, 100_000)
    a = sparse.random_array(shape, density=2e-6, rng=rng, format="lil")
    a[:20_000, 0], a[::4, 1] = 3, 2
    X = da.from_array(sparse.csr_matrix(a), (20_000, -1), asarray=False)
    own = PCA(2, n_oversamples=0, random_state=0).fit(X)
    close(own.explained_variance_, [2.25, 0.75], rtol=1e-3)
    close(own.mean_[:2], [1.5, 0.5], rtol=1e-3)


def test_a_lazy_y_is_not_gathered(monkeypatch):
    monkeypatch.setattr(da.Array, "compute", None)
    X, y = da.from_array(A, 40), da.from_array(Y, 50)
    close(Ridge().fit(X, y, abs(y)).coef_, linear_model.Ridge().fit(A, Y, abs(Y)).coef_)
    assert LogisticRegression().fit(X, y > 0).classes_.tolist() == [False, True]


def test_output_as_pandas():
    model = PCA().set_output(transform="pandas")
    scores = model.fit_transform(da.from_array(A, 40))
    assert scores.columns.tolist() == ["pca0", "pca1"]
    close(scores, decomposition.PCA(2).fit_transform(A), atol=1e-9)


@pytest.mark.parametrize("lazy_y", [False, True])
def test_folds_weight_the_rows_of_one_encoding(ran, lazy_y):
    X, rows = dc.encode(A, stragglers=1).persist(), np.arange(119, 30, -2)
    ran.clear()
    y = (da.from_array(Y, 50) if lazy_y else Y)[rows]
    close(Ridge().fit(X[rows], y).coef_, linear_model.Ridge().fit(A[rows], Y[rows]).coef_)
    assert PCA().fit(X[rows]).n_samples_ == len(rows)
    assert ran["coded-pass"] == 2 * X.npartitions
    assert not ran["coded-chunk"]


def test_a_fold_that_was_changed_or_repeats_rows_is_read_as_it_is():
    X = dc.encode(A, stragglers=1).persist()
    twice, changed = X[[0, 0, 1, 2, 3]], X[[0, 1, 2, 3]]
    changed[0] = 9
    for fold in twice, changed:
        close(PCA().fit(fold).mean_, fold.compute().mean(axis=0))


@pytest.mark.usefixtures("light_processes")
def test_joblibs_own_processes_name_its_dask_backend(shared):
    X = dc.encode(A, stragglers=1).persist()
    wait(X)
    with pytest.raises(dc.CodedWarning, match="joblib's Dask backend"):  # an error, under pytest
        cross_val_score(Ridge(), da.from_array(A, 40), Y, cv=2, n_jobs=2, error_score="raise")
    with pytest.raises(dc.CodedError, match="joblib's Dask backend"):
        cross_val_score(Ridge(), X, Y, cv=2, n_jobs=2, error_score="raise")
    joblib.externals.loky.get_reusable_executor().shutdown()
    with joblib.parallel_config("dask"):
        scores = cross_val_score(Ridge(), X, Y, cv=2, n_jobs=2)
    close(scores, cross_val_score(linear_model.Ridge(), A, Y, cv=2))


def test_shards_that_stayed_behind(shared):
    X = pickle.loads(pickle.dumps(dc.encode(A, stragglers=1).persist()))
    for use in (X.health, X.compute, X.repair, lambda: X @ A[0], lambda: X.matvec(A[0])):
        with dask.config.set(scheduler="sync"), pytest.raises(dc.CodedError, match="stayed behind"):
            use()
