"""Inputs on which Dask's product, or a naive coded one, departs from NumPy's."""

import itertools
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from dask.highlevelgraph import HighLevelGraph

import dask_coded as dc
from dask_coded import Code
from dask_coded.coding.kernels import integers
from dask_coded.stored.shards.storage import ShardStorage
from tests.support import strategies as gen
from tests.support.losses import assert_product, hasty, losing, norms, scheduler

CODE = Code(2, 2, 2, 11)
every_way = pytest.mark.parametrize("code", [None, Code(1, 1, 1, 2), CODE], ids=repr)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def multiply(a, b, blocks=-1, **options):
    a, b = da.from_array(a, blocks), da.from_array(b, blocks)
    return dc.coded_matmul(a, b, **options).compute(scheduler=hasty())


@every_way
def test_booleans_stay_booleans(rng, code):
    a, b = rng.random((2, 4, 4)) < 0.5
    assert_product(multiply(a, b, 2, code=code), a, b)


@every_way
def test_unsigned_integers_wrap(rng, code):
    a, b = rng.integers(2**16, size=(2, 600, 600), dtype="uint16")
    assert_product(multiply(a[:200], b, 200, code=code), a[:200], b)


@every_way
@pytest.mark.parametrize("dtype", [None, "int32"])
def test_gram_matrix_of_genotypes(rng, code, dtype):
    g = rng.integers(3, size=(10_000, 200), dtype="int8")
    exact = (g.T.astype(float) @ g.astype(float)).astype("int32")
    result = multiply(g.T, g, 2500, code=code, dtype=dtype)
    np.testing.assert_array_equal(result, exact.astype(dtype or "int8"), strict=True)


@every_way
@pytest.mark.parametrize("value", [2**11 - 1, 2**26 + 1, 2**53 + 1, 2**63 - 1, -(2**63)])
def test_integers_at_their_largest(code, value):
    a = np.full((3, 4099), value)
    assert_product(multiply(a, a.T, code=code), a, a.T)
    X = dc.encode(a, code, stragglers=1)
    assert_product((X @ a.T).compute(scheduler=hasty()), a, a.T)
    X = dc.encode(a.T, code, stragglers=1)
    assert_product((X.T @ a.T).compute(scheduler=hasty()), a, a.T)


def test_an_integer_result_that_is_in_doubt_is_refused():
    with pytest.raises(dc.AccuracyError, match="proved exact"):
        integers.from_planes(np.array([[1.0, 2.4]]), (0,), (0,), np.dtype("int64"))


@every_way
def test_half_precision_sums_may_pass_its_range(code):
    a = np.repeat(np.float16([[200, -200]]), 1024, axis=1)
    b = np.full((2048, 1), 200, "float16")
    b[0] = 0
    result = multiply(a, b, 512, code=code)
    assert result.dtype == "float16"
    np.testing.assert_allclose(result, a @ b, rtol=2e-3)


@every_way
def test_one_nan_fills_only_its_own_row(rng, code):
    a, b = rng.random((12, 9)), rng.random((9, 5))
    a[7, 2] = np.nan
    result = multiply(a, b, 4, code=code)
    assert np.flatnonzero(np.isnan(result).any(axis=1)).tolist() == [7]
    assert_product(result, a, b)


def test_infinity_meets_zero_and_its_opposite():
    a = np.array([[np.inf, 1, 0], [np.inf, -np.inf, 0], [0, 1, 1], [1, 1, 1]])
    b = np.array([[1, 0, -1, 1], [1, 1, 1, 1], [1, 1, 1, np.inf]])
    assert_product(multiply(a, b, code=CODE), a, b)
    assert_product((dc.encode(a, CODE) @ b[:, :3]).compute(scheduler=hasty()), a, b[:, :3])


def test_a_large_mask_of_nan_is_cheap_and_stays_protected(rng):
    field, w = rng.random((120, 900)), rng.random(900)
    field[:100, 300:700] = np.nan
    X = dc.encode(field, Code(6, 1, 1, 8)).persist()
    assert sum(shard.nbytes for shard in X._shards.graph.values()) < 1.4 * field.nbytes
    assert_product((X @ w).compute(scheduler=losing({0, 1})), field, w)
    assert_product((w[:120] @ X).compute(scheduler=losing({0, 1})), w[:120], field)


@every_way
def test_large_rows_do_not_drown_small_ones_or_zeros(rng, code):
    a, b = rng.standard_normal((2, 30, 30), "float32")
    a[::2] *= 1e8
    a[3], b[:, 4] = 0, 0
    result = multiply(a, b, 16, code=code)
    assert not result[3].any()
    assert not result[:, 4].any()
    assert_product(result, a, b)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_the_ends_of_the_range(rng, dtype):
    limits, a = np.finfo(dtype), rng.uniform(0.5, 1, (6, 40)).astype(dtype)
    a[0] *= limits.max
    a[1] *= limits.smallest_subnormal * 64
    a[0, 0] = limits.max
    b = (rng.uniform(0.5, 1, (40, 2)) * [1e-3, 1e-20]).astype(dtype)
    assert_product(multiply(a, b, code=CODE), a, b)
    X, r = dc.encode(a, CODE).persist(), np.full((6, 1), 0.5, dtype)
    assert_product((X @ b).compute(scheduler=hasty()), a, b)
    assert_product(X.compute(scheduler=hasty()), a, np.eye(40, dtype=dtype))
    scale = np.tile(norms(a, 1).T @ r, 40)
    assert_product((X.T @ r).compute(scheduler=hasty()), a.T, r, scale=scale)


def test_one_huge_row_does_not_set_the_units(rng):
    a, b = rng.standard_normal((2, 20, 20))
    a[0] = 1e30 * np.logspace(-20, 0, 20)
    assert_product(multiply(a, b, code=CODE), a, b)


@pytest.mark.parametrize("dtype", [object, np.longdouble])
def test_types_that_blas_lacks_run_uncoded(dtype):
    a = np.arange(12).reshape(3, 4).astype(dtype) + 2**62
    with pytest.warns(dc.CodedWarning, match="uncoded"):
        matrix, number = (dc.coded_matmul(x, x.T, code=CODE) for x in (a, a[0]))
    np.testing.assert_array_equal(matrix.compute(scheduler=hasty()), a @ a.T, strict=True)
    assert number.compute() == a[0] @ a[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("stragglers", [2, 4])
def test_a_chosen_code_keeps_the_promise_under_its_worst_losses(rng, dtype, stragglers):
    a, b = 1 + rng.random((2, 48, 3000), dtype)  # no cancellation: the bound is at its tightest
    X = dc.encode(a, stragglers=stragglers).persist()
    product, count = X @ b[:3].T, X.code.shards
    for start in range(count):
        lost = {(start + k) % count for k in range(stragglers)}
        assert_product(product.compute(scheduler=losing(lost)), a, b[:3].T)


@pytest.mark.parametrize(("dtype", "tol"), [("float32", 1e-4), ("float64", 1e-13)])
def test_a_weak_code_warns_and_then_keeps_the_promise_or_raises(rng, dtype, tol):
    a, b = 1 + rng.random((2, 24, 500), dtype)
    with pytest.warns(dc.CodedWarning, match="accuracy"):
        product = dc.coded_matmul(a, b.T, code=Code(4, 3, 1, 24), tol=tol)
    with pytest.raises(dc.AccuracyError, match="larger `tol`"):
        product.compute(scheduler=losing(range(12)))

    def neighbours_first(quorum, count):
        return next(filter(quorum.accepts, map(range, itertools.count())))

    assert_product(product.compute(scheduler=scheduler(neighbours_first)), a, b.T, tol=tol)


def test_a_tolerance_finer_than_the_shards_warns_at_the_call(rng):
    X = dc.encode(rng.random((8, 4)), Code(2, 1, 1, 3), dtype="float32")
    with pytest.warns(dc.CodedWarning, match="accuracy"):
        product = dc.coded_matmul(X, np.ones(4), tol=1e-10)
    with pytest.raises(dc.AccuracyError):
        product.compute()


def test_shards_of_two_evaluations_are_not_mixed(rng):
    a = gen.values(rng, (6, 4), "float64")
    X, Z = (dc.encode(x, Code(2, 1, 1, 3)).persist() for x in (a, a[:, ::-1]))
    shards = {**X._shards.graph, X._shards.ref(0, 0, 0).key: Z._shards.node}
    mixed = dc.CodedArray(
        ShardStorage(
            replace(X._shards, graph=HighLevelGraph.from_collections(X._shards.name, shards))
        )
    )
    for result in mixed @ np.ones(4), mixed.decode():
        with pytest.raises(dc.CodedError, match="computed twice"):
            result.compute()
