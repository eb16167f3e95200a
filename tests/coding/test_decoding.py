"""Any threshold's worth of products decodes, and the weights foretell how well."""

import itertools

import numpy as np
import pytest

import dask_coded as dc
from dask_coded import Code
from dask_coded.coding.code import table
from dask_coded.coding.decoding import Goal
from tests.support.losses import losing, relative_error

SMALL = [Code.polynomial(3, 2, 8), Code.matdot(3, 7), Code(2, 1, 2, 7), Code(2, 2, 2, 10)]


def coded_blocks(code, rng):
    """Every shard's product, and the blocks that they decode to, from the tables alone."""
    a = rng.standard_normal((code.m, code.p, 4, 6))
    b = rng.standard_normal((code.n, code.p, 6, 4))
    left, right = np.tensordot(table(code, "left"), a), np.tensordot(table(code, "right"), b)
    wanted = np.einsum("xzij,yzjk->xyik", a, b)
    return (left @ right).reshape(code.shards, -1), wanted.reshape(code.m * code.n, -1)


@pytest.mark.parametrize("code", SMALL, ids=repr)
def test_every_threshold_of_products_decodes_and_one_fewer_is_refused(code):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((7, 11)), rng.standard_normal((11, 5))
    product, spare = dc.coded_matmul(a, b, code=code), code.shards - code.threshold
    assert code.threshold == code.p * code.m * code.n + code.p - 1
    for lost in itertools.combinations(range(code.shards), spare):
        assert relative_error(product.compute(scheduler=losing(lost)), a @ b) < 1e-13
    for lost in itertools.combinations(range(code.shards), spare + 1):
        with pytest.raises(dc.TooFewShardsError) as error:
            product.compute(scheduler=losing(lost))
        assert (error.value.left, error.value.needed) == (code.threshold - 1, code.threshold)


@pytest.mark.parametrize("numbers", [(8, 2, 2), (2, 16, 2), (2, 2, 8), (4, 4, 4)])
def test_long_codes_are_accurate_over_random_arrivals(numbers):
    code, rng = Code(*numbers, 72), np.random.default_rng(1)
    products, wanted = coded_blocks(code, rng)
    errors = []
    for _ in range(301):
        slots = sorted(rng.permutation(72)[: code.threshold].tolist())
        errors.append(relative_error(Goal(code).weights(tuple(slots)) @ products[slots], wanted))
    assert np.median(errors) < 1e-12


def test_amplification_bounds_the_error_from_the_best_arrivals_to_the_worst():
    code = Code(4, 3, 2, 40)
    products, wanted = coded_blocks(code, np.random.default_rng(2))
    everyone, neighbours = tuple(range(40)), tuple(range(32))
    for slots in everyone, neighbours:
        error = relative_error(Goal(code).weights(slots) @ products[list(slots)], wanted)
        assert error < 1e-14 * Goal(code).amplification(slots)
    assert Goal(code).amplification(neighbours) > 100 * Goal(code).amplification(everyone)


def test_any_mp_shards_of_a_fresh_left_code_give_the_matrix():
    a = np.random.default_rng(3).standard_normal((7, 5))
    X = dc.encode(a, Code(2, 1, 2, 6)).persist()
    for lost in itertools.combinations(range(6), 2):
        assert relative_error(X.compute(scheduler=losing(lost)), a) < 1e-13
    with pytest.raises(dc.TooFewShardsError, match="3 shards are left and 4 are needed"):
        X.compute(scheduler=losing({0, 2, 4}))


@pytest.mark.parametrize(
    ("numbers", "kind", "words"),
    [
        ((2, 2, 2, 8), ValueError, "needs 9 products"),
        ((0, 1, 1, 4), ValueError, "`m` must be at least 1"),
        ((1, 1.0, 1, 4), TypeError, "`n` must be an integer"),
        ((1, 1, True, 4), TypeError, "`p` must be an integer"),
        ((1, 1, 1, 10**12), ValueError, "at most 1024 shards"),
    ],
)
def test_impossible_codes_are_refused(numbers, kind, words):
    with pytest.raises(kind, match=words) as error:
        Code(*numbers)
    assert isinstance(error.value, dc.CodedError)
