"""NumPy's answer, over shapes, chunks, types, scales, holes, codes and arrivals."""

import dask
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import dask_coded as dc
from tests.support import strategies as gen
from tests.support.losses import (
    assert_product,
    hasty,
    may_be_swamped,
    norms,
    rebuilt,
)

pytestmark = may_be_swamped

triples = st.tuples(gen.lengths, gen.lengths, gen.lengths)
sides = st.sampled_from(["left", "right"])
stacks = st.sampled_from([None, (), (1,), (2,), (3, 1), (3, 2), (0, 1, 1)])
stored_codes = st.none() | gen.codes
ranges = st.sampled_from([("float32", 17), ("complex64", 17), ("float64", 150)])


def pair(rng, sizes, left="float64", right="float64"):
    rows, inner, columns = sizes
    return gen.values(rng, (rows, inner), left), gen.values(rng, (inner, columns), right)


def multiply(rng, a, b, **options):
    product = dc.coded_matmul(gen.operand(rng, a), gen.operand(rng, b), **options)
    result = np.asarray(product.compute(scheduler=hasty(rng)))
    assert (product.shape, product.dtype) == (result.shape, result.dtype)
    return result


def encoded(rng, a, code, **options):
    """With no code, it is kept as chunks, now and then with no mixtures."""
    if code is None:
        options |= {"stragglers": int(rng.integers(1, 4)), "exact": bool(rng.random() < 0.15)}
    return dc.encode(a, code, **options).persist(scheduler="sync")


def stored(rng, a, code, side):
    chunks = gen.chunks(rng, a.shape) if rng.random() < 0.7 else "auto"
    return encoded(rng, gen.operand(rng, a), code, side=side, chunks=chunks)


def assert_stored_product(result, a, b, coded_first, across, **options):
    """A stored matrix has scales along one axis, and summing across it has its own bound."""
    if across and result.dtype.kind in "fc":
        a2, b2 = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
        size_a, size_b = (norms(x[..., None], -1)[..., 0] for x in (a2, b2))
        if coded_first:
            size_a = np.broadcast_to(norms(a2, -2), a2.shape)
        else:
            size_b = np.broadcast_to(norms(b2, -1), b2.shape)
        options["scale"] = size_a @ size_b
    assert_product(result, a, b, **options)


@gen.examples(60)
@given(gen.seeds, triples, stacks, stacks, st.none() | gen.codes, st.booleans())
def test_shapes_and_chunks(seed, sizes, left, right, code, ask_chunks):
    rng, (rows, inner, columns) = np.random.default_rng(seed), sizes
    a = gen.values(rng, (inner,) if left is None else (*left, rows, inner), "float64")
    b = gen.values(rng, (inner,) if right is None else (*right, inner, columns), "float64")
    chunks = gen.chunks(rng, (a @ b).shape) if ask_chunks else "auto"
    options = {"code": code} if code else {"stragglers": 1}
    product = dc.coded_matmul(gen.operand(rng, a), gen.operand(rng, b), chunks=chunks, **options)
    assert chunks in ("auto", product.chunks)
    assert_product(np.asarray(product.compute(scheduler=hasty(rng))), a, b)


@gen.examples(100)
@given(gen.seeds, triples, gen.dtypes, gen.dtypes, st.none() | gen.dtypes, gen.codes)
def test_types(seed, sizes, left, right, dtype, code):
    rng = np.random.default_rng(seed)
    a, b = pair(rng, sizes, left, right)
    if dtype in (None, "float16") or not all(
        np.can_cast(x, dtype, "same_kind") for x in (left, right)
    ):
        dtype = None
    assert_product(multiply(rng, a, b, code=code, dtype=dtype), a, b, dtype=dtype)


@gen.examples(60)
@given(gen.seeds, triples, st.sampled_from(gen.FLOATS), st.sampled_from(gen.FLOATS), gen.codes)
def test_nan_and_infinity(seed, sizes, left, right, code):
    rng = np.random.default_rng(seed)
    a, b = (gen.spoil(rng, x) for x in pair(rng, sizes, left, right))
    assert_product(multiply(rng, a, b, code=code), a, b)


@gen.examples(60)
@given(gen.seeds, triples, ranges, gen.codes, st.sampled_from(["rows", "entries", "features"]))
def test_scales(seed, sizes, kind, code, varying):
    rng, (dtype, decades) = np.random.default_rng(seed), kind
    a, b = pair(rng, sizes, dtype, dtype)
    for x in a, b.T:
        shape = {"rows": (len(x), 1), "entries": x.shape, "features": x.shape[1:]}[varying]
        x *= 10.0 ** rng.uniform(-decades, decades, shape) * (rng.random(x.shape) < 0.7)
    assert_product(multiply(rng, a, b, code=code), a, b)


@gen.examples(30)
@given(gen.seeds, st.sampled_from(["float32", "float64"]), gen.codes, st.sampled_from([1, 0.6]))
def test_features_in_different_units(seed, dtype, code, filled):
    rng = np.random.default_rng(seed)
    units = rng.permutation(np.logspace(-9, 9, 24))
    a = (rng.uniform(1, 2, (40, 24)) * (rng.random((40, 24)) < filled) * units).astype(dtype)
    b = (rng.uniform(1, 2, (24, 9)) * rng.choice([-1, 1], (24, 9)) / units[:, None]).astype(dtype)
    a, b = (a, b) if rng.random() < 0.5 else (b.T, a.T)
    assert_product(multiply(rng, a, b, code=code), a, b, scale=np.abs(a) @ np.abs(b))


@gen.examples(40)
@given(gen.seeds, st.lists(gen.lengths, max_size=5), gen.dtypes, gen.codes)
def test_tensordot(seed, sizes, dtype, code):
    rng = np.random.default_rng(seed)
    sizes = [min(size, 4) for size in sizes]
    owners = rng.integers(3, size=len(sizes))  # a, b or both
    of_a, of_b = (rng.permutation(np.flatnonzero(owners != other)).tolist() for other in (1, 0))
    axes = [[own.index(axis) for axis in np.flatnonzero(owners == 2)] for own in (of_a, of_b)]
    a, b = (gen.values(rng, [sizes[i] for i in own] + [1], dtype)[..., 0] for own in (of_a, of_b))
    expected = np.tensordot(a, b, axes)
    product = dc.coded_tensordot(gen.operand(rng, a), gen.operand(rng, b), axes, code=code)
    result = np.asarray(product.compute(scheduler=hasty(rng)))
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(result, expected)
    else:
        np.testing.assert_allclose(result, expected, atol=0.05 if dtype == "float16" else 1e-3)


@gen.examples(150)
@given(gen.seeds, triples, gen.dtypes, gen.dtypes, stored_codes, sides, st.booleans(), stacks)
def test_coded_array_times_uncoded(seed, sizes, own, others, code, side, transposed, stack):
    rng, (kept, inner, free) = np.random.default_rng(seed), sizes
    coded_first = rng.random() < 0.5
    order = slice(None, None, 1 if coded_first else -1)
    x = gen.spoil(rng, gen.values(rng, (kept, inner)[order], own))
    shape = (inner,) if stack is None else (*stack, *(inner, free)[order])
    other = gen.spoil(rng, gen.values(rng, shape, others), (np.nan, 0, 0, np.inf))
    X = stored(rng, x.T, code, side).T if transposed else stored(rng, x, code, side)
    a, b = (X, gen.operand(rng, other))[order]
    result = np.asarray((a @ b).compute(scheduler=hasty(rng)))
    assert_stored_product(
        result,
        *(x, other)[order],
        coded_first,
        across=((side == "left") != transposed) != coded_first,
        loose_infinities=np.isinf(other).any(),
    )


@gen.examples(40)
@given(gen.seeds, triples, ranges, stored_codes)
def test_coded_array_scales(seed, sizes, kind, code):
    rng, (dtype, decades) = np.random.default_rng(seed), kind
    x, w = pair(rng, sizes, dtype, dtype)
    r = gen.values(rng, (len(x), 2), dtype)
    for each in x, w.T, r:
        each *= 10.0 ** rng.uniform(-decades, decades, (len(each), 1))
        each *= rng.random((len(each), 1)) < 0.8
    X = stored(rng, x, code, "left")
    forward, backward, again = dask.compute(X @ w, X.T @ r, X.decode(), scheduler=hasty(rng))
    assert_product(forward, x, w)
    assert_stored_product(backward, x.T, r, coded_first=True, across=True)
    assert_product(again, x, np.eye(x.shape[1], dtype=dtype))


@gen.examples(50)
@given(gen.seeds, triples, gen.dtypes, gen.dtypes, stored_codes)
def test_partners_and_decoding(seed, sizes, left, right, code):
    rng = np.random.default_rng(seed)
    a, b = (gen.spoil(rng, x) for x in pair(rng, sizes, left, right))
    X = stored(rng, a, code, "left")
    Y = dc.encode(gen.operand(rng, b), like=X)
    assert_product((X @ Y).compute(scheduler=hasty(rng)), a, b, loose_infinities=True)
    for coded, matrix in (X, a), (Y, b), (Y.T, b.T):
        result = coded.compute(scheduler=hasty(rng))
        assert result.dtype == matrix.dtype
        if matrix.dtype.kind in "biu":
            np.testing.assert_array_equal(result, matrix)
        else:
            np.testing.assert_allclose(result, matrix, atol=1e-3)


@gen.examples(30)
@given(gen.seeds, triples, st.sampled_from(["float64", "int64", "bool"]), stored_codes)
def test_unknown_chunk_sizes(seed, sizes, dtype, code):
    rng = np.random.default_rng(seed)
    x, w = pair(rng, sizes, dtype, dtype)
    r = gen.values(rng, len(x), dtype)
    parts = gen.chunks(rng, x.shape)[0]
    lazy, lazy_r = gen.unknown(x, parts), gen.unknown(r, parts)
    X = encoded(rng, lazy, code)
    for product, a, b in [
        (dc.coded_matmul(lazy, w, code=code), x, w),
        (dc.coded_matmul(w.T, lazy.T, code=code), w.T, x.T),
        (dc.coded_matmul(lazy.T, lazy, code=code), x.T, x),
        (dc.coded_matmul(lazy_r, lazy, code=code), r, x),
        (X @ w, x, w),
        (X.T @ lazy_r, x.T, r),
        (X.decode(), x, np.eye(x.shape[1], dtype=dtype)),
    ]:
        assert_product(product.compute(scheduler=hasty(rng)), a, b)


@gen.examples(50)
@given(gen.seeds, triples, gen.dtypes, gen.dtypes, stored_codes, sides, st.booleans())
def test_products_at_once(seed, sizes, own, others, code, side, transposed):
    rng, (kept, inner, free) = np.random.default_rng(seed), sizes
    x = gen.spoil(rng, gen.values(rng, (kept, inner), own))
    other = gen.spoil(rng, gen.values(rng, (inner, free), others), (np.nan, 0, 0, np.inf))
    X = stored(rng, x.T, code, side).T if transposed else stored(rng, x, code, side)
    with dask.config.set(scheduler=hasty(rng)):
        result = X.matmat(other)
    loose, across = np.isinf(other).any(), (side == "left") == transposed
    assert_stored_product(result, x, other, True, across=across, loose_infinities=loose)


@gen.examples(50)
@given(gen.seeds, triples, gen.dtypes, stored_codes, sides)
def test_products_of_one_encoding_with_itself(seed, sizes, dtype, code, side):
    rng = np.random.default_rng(seed)
    x = gen.values(rng, sizes[:2], dtype)
    X = stored(rng, x, code, side)
    scale = np.full((1, 1), norms(x, None) ** 2)
    for product, a in (X.gram(), x.T), (X @ X.T, x):
        result = product.compute(scheduler=hasty(rng))
        assert_product(result, a, a.T, scale=np.broadcast_to(scale, result.shape))


@gen.examples(50)
@given(gen.seeds, triples, gen.dtypes, sides, st.sampled_from("mnp"))
def test_shards_are_rebuilt_and_refined(seed, sizes, dtype, side, axis):
    rng = np.random.default_rng(seed)
    x, w = pair(rng, sizes, dtype, dtype)
    x = gen.spoil(rng, x, (np.nan, 0, 0))
    code = dc.Code(*((3, 1) if side == "left" else (1, 3)), 1, 5)
    X = dc.encode(x, code, side=side).persist(scheduler="sync")
    for _ in range(3):
        X = rebuilt(X, rng.permutation(X.code.shards)[:2].tolist())
    X = X.reencode(**{axis: 2 * getattr(X.code, axis)}, stragglers=1) if seed % 2 else X
    result, again = dask.compute(X @ w, X.decode(), scheduler=hasty(rng))
    assert_stored_product(result, x, w, True, across=side == "right")
    if x.dtype.kind in "biu":
        np.testing.assert_array_equal(again, x)
    else:
        np.testing.assert_allclose(again, x, atol=1e-9)
