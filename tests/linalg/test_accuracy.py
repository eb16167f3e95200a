"""Every function has LAPACK's digits, for any shape, chunks, type and condition."""

import logging

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import dask_coded as dc
from dask_coded.linalg import spectrum

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("error")]

SPECTRA = {
    "flat": np.linspace(2, 1, 12),
    "three decades": np.geomspace(1, 1e-3, 12),
    "six decades": np.geomspace(1, 2e-6, 12),
    "fourteen decades": np.geomspace(1, 1e-14, 12),
    "deficient": np.r_[np.linspace(2, 1, 7), np.zeros(5)],
    "zero": np.zeros(12),
    "huge": np.linspace(2e200, 1e200, 12),
    "tiny": np.linspace(2e-200, 1e-200, 12),
}
FORMS = {
    "tall": lambda values: da.from_array(matrix(values), (25, 5)),
    "wide, complex": lambda values: da.from_array(matrix(values, complex).T, (5, -1)),
    "coded": lambda values: dc.encode(matrix(values), stragglers=1),
    "numpy": lambda values: matrix(values, complex),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
each_spectrum = pytest.mark.parametrize("values", SPECTRA.values(), ids=SPECTRA)


def noise(shape, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if dtype is complex else real


def matrix(values, dtype=float, rows=70):
    u, v = (np.linalg.qr(noise((n, len(values)), dtype))[0] for n in (rows, len(values)))
    return u * values @ v.T


def near(found, expected, scale=1):
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-14 * scale)


def assert_orthonormal(*matrices):
    for each in matrices:
        near(each.conj().T @ each, np.eye(each.shape[1]))


@each_form
@each_spectrum
def test_svd_and_qr(form, values):
    X = form(values)
    a, (u, s, vh), (q, r) = dask.compute(X, dc.linalg.svd(X), dc.linalg.qr(X))
    near(s, values, values[0])
    near(u * s @ vh, a, values[0])
    near(q @ r, a, values[0])
    assert_orthonormal(u, vh.T, q)
    assert not np.tril(r, -1).any()


@each_form
@pytest.mark.parametrize("name", ["flat", "six decades", "deficient", "zero"])
@pytest.mark.parametrize("sides", [(), (2,), (40,)], ids=str)
def test_lstsq(form, name, sides):
    X = form(SPECTRA[name])
    (a,), b = dask.compute(X), noise((len(X), *sides), seed=1)
    found, expected = dc.linalg.lstsq(X, da.from_array(b, 9)), np.linalg.lstsq(a, b)
    for ours, theirs in zip(found, expected):
        tol = (1e-9 if name == "six decades" else 1e-13) * np.abs(theirs).max(initial=0)
        np.testing.assert_allclose(ours, theirs, 0, tol, strict=True)


def test_qr_keeps_the_digits_of_columns_in_any_units():
    units = np.geomspace(1e-12, 1e12, 12)
    a = matrix(SPECTRA["three decades"]) * units
    q, r = dc.linalg.qr(da.from_array(a, 30))
    near(q.compute() @ r / units, a / units)


@pytest.mark.parametrize(
    ("name", "passes", "words"),
    [("flat", 1, "serves"), ("three decades", 2, "second Gram"), ("deficient", 2, "gets a QR")],
)
def test_the_cheapest_method_is_taken_and_logged(name, passes, words, ran, caplog):
    with caplog.at_level(logging.INFO, "dask_coded"):
        dc.linalg.qr(da.from_array(matrix(SPECTRA[name]), (35, -1)), "r")
    assert ran["coded-pass"] == 2 * passes
    assert words in caplog.text


@pytest.mark.parametrize(
    "values",
    [
        np.linspace(2, 1, 60),
        np.geomspace(1, 1e-150, 60),
        np.r_[3, 3, 1, np.zeros(57)],
        np.zeros(60),
    ],
    ids=["flat", "steep", "repeated and deficient", "zero"],
)
@pytest.mark.parametrize("dtype", [float, complex])
def test_the_largest_by_lanczos(values, dtype, monkeypatch, caplog):
    monkeypatch.setattr(spectrum, "DIRECT_COLUMNS", 0)
    a = matrix(values, dtype)
    with caplog.at_level(logging.INFO, "dask_coded"):
        u, s, vh = dask.compute(*dc.linalg.svd(da.from_array(a, (35, -1)), 5))
    assert "Lanczos" in caplog.text
    near(s, values[:5])
    near(a @ vh.conj().T, u * s, 10)
    near(u.conj().T @ a, s[:, None] * vh, 1e4)
    assert_orthonormal(u, vh.T)


@pytest.mark.parametrize(
    "form",
    [
        sparse.coo_matrix,
        lambda a: da.from_array(sparse.csc_matrix(a), (50, 30), asarray=False),
        lambda a: dc.encode(sparse.csr_array(a.T), stragglers=1).T,
    ],
    ids=["coo", "chunks", "coded"],
)
@pytest.mark.parametrize(("shape", "k"), [((90, 40), 3), ((40, 90), 3), ((90, 40), 30)])
def test_the_largest_of_a_sparse_matrix(form, shape, k):
    a = (3 * noise(shape)).astype(int) * (noise(shape, seed=1) > 1)
    u, s, vh = dask.compute(*dc.linalg.svd(form(a), k))
    near(s, np.linalg.svdvals(a)[:k], s[0])
    near(u.T @ a @ vh.T, np.diag(s), s[0])
    assert_orthonormal(u, vh.T)


def test_lanczos_works_only_on_columns_that_have_entries(caplog):
    places = np.arange(40) * 2000
    a = sparse.csr_matrix((np.arange(1.0, 41), (places, places)), (100_000, 90_000))
    with caplog.at_level(logging.INFO, "dask_coded"):
        _, s, vh = dc.linalg.svd(da.from_array(a, (50_000, -1), asarray=False), 2)
    assert "Only 41 of 90000 columns" in caplog.text
    near(s, [40, 39], 40)
    assert abs(vh).argmax(axis=1).tolist() == [78_000, 76_000]


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_covariance_loses_no_digits_to_a_large_mean(dtype):
    a = np.round(100 * noise((70, 6), dtype))
    X = da.from_array(a + 1e12, (25, 4))
    np.testing.assert_allclose(dc.linalg.cov(X, rowvar=False), np.cov(a.T), atol=0.01)
    X = dc.encode(a + 1e4, stragglers=1).T
    near(dc.linalg.corrcoef(X), np.corrcoef(a.T))


def test_the_covariance_of_a_sparse_matrix():
    a = noise((70, 6)).clip(0.5) - 0.5
    X = da.from_array(sparse.csr_matrix(a), (25, -1), asarray=False)
    near(dc.linalg.cov(X, rowvar=False), np.cov(a.T))


def test_unknown_and_empty_chunks():
    a = matrix(SPECTRA["flat"])
    kept = np.arange(70) > 30
    X = da.from_array(a, (14, -1))[da.from_array(kept, 14)]
    u, s, vh = dc.linalg.svd(X)
    near(u.compute() * s @ vh, a[kept])
    near(dc.linalg.lstsq(X, X[:, 0]).x, np.eye(12)[0])


def test_numpys_functions_reach_ours():
    a, design = matrix(SPECTRA["deficient"]), noise((70, 3), seed=2)
    X = dc.encode(da.from_array(a, (25, 5)), stragglers=1)
    near(np.linalg.svd(X, full_matrices=False).S.compute(), SPECTRA["deficient"])
    near(np.matmul(*np.linalg.qr(X)).compute(), a)
    for ours, theirs in zip(np.linalg.lstsq(design, X), np.linalg.lstsq(design, a)):
        np.testing.assert_allclose(ours, theirs, atol=1e-13)
    assert np.linalg.lstsq(X, design)[2] == 7


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda X: dc.linalg.svd(X[0]), np.linalg.LinAlgError, "two-dimensional"),
        (lambda X: dc.linalg.svd(X * np.nan), np.linalg.LinAlgError, "NaN or infinity"),
        (lambda X: dc.linalg.lstsq(X * np.inf, X), np.linalg.LinAlgError, "NaN or infinity"),
        (lambda X: dc.linalg.lstsq(X, X[1:]), np.linalg.LinAlgError, "Incompatible dimensions"),
        (lambda X: dc.linalg.svd(X.astype("float16")), TypeError, "unsupported in linalg"),
        (lambda X: dc.linalg.svd(X.astype(str)), TypeError, "U32|numbers"),
        (lambda X: dc.linalg.svd(X, 4), ValueError, "at most 3"),
        (lambda X: dc.linalg.svd(X, 0), ValueError, "`k`"),
        (lambda X: dc.linalg.svd(X, full_matrices=True), ValueError, "thin"),
        (lambda X: dc.linalg.qr(X, "raw"), ValueError, "`mode` must be one of"),
        (lambda X: dc.linalg.qr(sparse.eye_array(3)), TypeError, "dense matrix"),
        (lambda X: dc.linalg.cov(X, X.T), ValueError, "observations"),
    ],
)
def test_bad_input_gets_numpys_error(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(da.ones((6, 3), chunks=2))
    assert isinstance(caught.value, dc.CodedError)


@pytest.mark.parametrize("name", ["svd", "qr", "lstsq", "cov", "corrcoef"])
def test_a_square_that_is_too_large_is_refused_before_any_task(name, ran):
    X = da.ones((9000, 9000))
    with pytest.raises(dc.CodedError, match="limit is 8,192"):
        getattr(dc.linalg, name)(X, *[X[0]] * (name == "lstsq"))
    assert not ran
