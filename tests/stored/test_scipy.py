import dask.array as da
import numpy as np
import pytest
from scipy.sparse import linalg

import dask_coded as dc


def random(rng, shape, dtype):
    values = rng.normal(size=shape) * 4
    return (values + 1j * rng.normal(size=shape) if dtype is complex else values).astype(dtype)


@pytest.mark.parametrize("dtype", [float, complex, "float32", "int8"])
@pytest.mark.parametrize("width", [(), (1,), (3,)])
@pytest.mark.parametrize("transposed", [False, True])
def test_both_directions(rng, dtype, width, transposed):
    a = random(rng, (11, 6), dtype)
    X = dc.encode(a, stragglers=2)
    a, operator = (a.T, X.T.as_operator()) if transposed else (a, X.as_operator())
    assert operator.dtype.kind in "fc"
    for own, plain in [(operator, a), (operator.H, a.conj().T), (operator.T, a.T)]:
        block = random(rng, (plain.shape[1], *width), complex)
        result = own @ block
        assert type(result) is np.ndarray
        np.testing.assert_allclose(result, plain @ block, atol=1e-9)


@pytest.mark.parametrize("dtype", [float, complex, "float32", "int8"])
@pytest.mark.parametrize("options", [{}, {"code": dc.Code(2, 1, 1, 4)}], ids=["chunks", "shards"])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_gram_operator(rng, dtype, options, transposed):
    a = random(rng, (11, 6), dtype)
    X, a = dc.encode(a, stragglers=2, **options), a.astype(complex)
    a, operator = (a.T, X.T.gram_operator()) if transposed else (a, X.gram_operator())
    for width in (), (3,):
        block = random(rng, (a.shape[1], *width), complex)
        for each in operator, operator.H:
            np.testing.assert_allclose(each @ block, a.conj().T @ a @ block, atol=1e-9)


def test_a_loop_on_the_transpose_encodes_once(rng, read_once):
    a = rng.normal(size=(12, 5))
    X = dc.encode(read_once(a, 4), stragglers=1)
    for r in a.T:
        np.testing.assert_allclose(X.T.matvec(r), a.T @ r)
    np.testing.assert_allclose(X.matvec(a[0]), a @ a[0])


def test_integers_do_not_wrap():
    operator = dc.encode(np.full((4, 4), 100, "int8"), stragglers=1).as_operator()
    np.testing.assert_allclose(operator @ np.ones(4, "int8"), 400)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("view", [dc.CodedArray.as_operator, lambda X: X], ids=["operator", "X"])
def test_solvers(rng, dtype, view):
    a, b = random(rng, (30, 8), dtype), random(rng, 30, dtype)
    gram, c = a.conj().T @ a, b[:8]
    tall, square = (view(dc.encode(x, stragglers=1)) for x in (a, gram))
    close = np.testing.assert_allclose
    close(np.sort(linalg.svds(tall, 2)[1]), np.linalg.svdvals(a)[1::-1])
    close(np.sort(linalg.eigsh(square, 2)[0]), np.linalg.eigvalsh(gram)[-2:])
    close(linalg.lsqr(tall, b, atol=1e-12, btol=1e-12)[0], np.linalg.lstsq(a, b)[0])
    for solve in (linalg.cg, linalg.gmres):
        close(solve(square, c, rtol=1e-12)[0], np.linalg.solve(gram, c))


def test_chunks_are_stored_once_and_products_take_no_tasks(rng, ran, read_once):
    X = dc.encode(read_once(rng.normal(size=(12, 5)), 4), stragglers=1)
    operator = X.as_operator()
    assert ran
    ran.clear()
    operator @ np.ones((5, 3))
    operator.H @ np.ones((12, 3))
    X.gram_operator() @ np.ones(5)
    assert not ran


def test_a_new_code_is_also_persisted_once(rng, ran):
    X = dc.encode(rng.normal(size=(12, 5)), dc.Code(2, 1, 1, 8), stragglers=2).persist()
    operator = X.reencode(m=4).as_operator()
    assert ran["coded-shard"] == 16
    operator @ np.ones(5)
    assert ran["coded-shard"] == 16


def test_unknown_sizes_name_the_remedy():
    a = da.ones((6, 2), chunks=3)
    with pytest.raises(dc.CodedError, match="compute_chunk_sizes"):
        dc.encode(a[a[:, 0] > 0]).as_operator()
