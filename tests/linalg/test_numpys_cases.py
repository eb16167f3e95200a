"""NumPy's own test cases, which come with it, on matrices in small chunks."""

import functools

import dask.array as da
import numpy as np
import pytest

import dask_coded as dc

of_linalg = pytest.importorskip("numpy.linalg.tests.test_linalg")
of_statistics = pytest.importorskip("numpy.lib.tests.test_function_base")
pytestmark = pytest.mark.usefixtures("one_thread")

CASES = [case for case in of_linalg.CASES if not case.tags & {"generalized", "strided"}]


def chunked(a):
    a = np.asarray(a)
    return da.from_array(a, tuple(max(2, n // 2) for n in a.shape))


def close(found, expected, dtype):
    tol = 100 * np.finfo(dtype).eps
    scale = np.abs(expected).max(initial=1)
    np.testing.assert_allclose(np.asarray(found), expected, tol, tol * scale, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.oldest
def test_decompositions_and_least_squares(case):
    a = np.asarray(case.a)
    values = np.linalg.svd(a, compute_uv=False)
    u, s, vh = map(np.asarray, dc.linalg.svd(chunked(a)))
    q, r = map(np.asarray, dc.linalg.qr(chunked(a)))
    close(s, values, s.dtype)
    close(r, np.triu(r), s.dtype)
    for product in u * s @ vh, q @ r:
        close(product, a.astype(u.dtype), s.dtype)
    for vectors in u, vh.T, q:
        close(vectors.conj().T @ vectors, np.eye(len(s), dtype=u.dtype), s.dtype)
    if case.b is not None:
        for ours, theirs in zip(dc.linalg.lstsq(chunked(a), case.b), np.linalg.lstsq(a, case.b)):
            close(ours, theirs, s.dtype)


@pytest.fixture
def replaced(monkeypatch):
    """Make NumPy's tests call our functions, with the first argument in chunks."""

    def call(function, m, *args, **options):
        return function(chunked(m), *args, **options)

    for name in "cov", "corrcoef":
        monkeypatch.setattr(of_statistics, name, functools.partial(call, getattr(dc.linalg, name)))


@pytest.mark.usefixtures("replaced")
class TestCov(of_statistics.TestCov):
    pass


@pytest.mark.usefixtures("replaced")
class TestCorrCoef(of_statistics.TestCorrCoef):
    test_ddof = test_bias = None  # older releases test these deprecated arguments
