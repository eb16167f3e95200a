"""Re-encoding, splitting and repair, through `CodedArray`."""

import itertools
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import key_split
from hypothesis import given
from hypothesis import strategies as st

import dask_coded as dc
from dask_coded import Code
from dask_coded.coding.code import CodeStep, after, circle, steps
from dask_coded.coding.refinement import usual_homes
from dask_coded.stored.shards import shard_graphs as graphs
from dask_coded.stored.shards.storage import ShardStorage
from tests.support import strategies as gen
from tests.support.losses import assert_product, hasty, losing, relative_error, scheduler


def matrices(rows=13, inner=11, columns=7):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, inner)), rng.standard_normal((inner, columns))


def partners(a, b, code, **options):
    X = dc.encode(a, code, **options)
    return dask.persist(X, dc.encode(b, like=X), scheduler="sync")


def kinds(collection):
    return {key_split(key).split("-")[1] for key in collection.__dask_graph__()}


def repaired(X, lost):
    """With these slots made anew from the others."""
    shards = X._shards
    shards = graphs.rebuilt(shards, X.code, dict.fromkeys(shards.positions, tuple(lost)))
    return dc.CodedArray(ShardStorage(shards)).persist(scheduler=losing(lost))


# The three jobs of the paper, with each dimension divided by 32.
@pytest.mark.parametrize("job", [(32, 64, 128), (64, 64, 64), (64, 32, 64)], ids=str)
@pytest.mark.parametrize("target", [(8, 2, 2), (2, 16, 2), (2, 2, 8), (4, 4, 4)], ids=str)
def test_the_twelve_cases_of_the_paper(job, target):
    a, b = matrices(*job)
    numbers = dict(zip("mnp", target), shards=72)
    X, Y = (Z.reencode(**numbers) for Z in partners(a, b, Code(2, 2, 2, 72), stragglers=0))
    assert {step.kind for step in steps(X.code)} == {"refine"}
    assert (X.code.threshold, X.code.shards) == (Code(*target, 72).threshold, 72)
    rng = np.random.default_rng(job)
    any_five_slow = scheduler(lambda q, _: rng.permutation(q.order[: X.code.threshold + 5])[5:])
    assert relative_error((X @ Y).compute(scheduler=any_five_slow), a @ b) < 1e-11


changes = st.tuples(st.sampled_from(["m", "n", "p", "repair"]), st.sampled_from([2, 3]))
starts = st.sampled_from([Code(1, 1, 1, 6), Code(2, 1, 1, 5), Code(1, 2, 1, 8), Code.matdot(2, 7)])


@gen.examples(40)
@given(gen.seeds, starts, st.lists(changes, min_size=1, max_size=4), st.sampled_from(["f8", "i2"]))
def test_any_history_keeps_the_matrix_and_its_tolerance(seed, code, history, dtype):
    rng = np.random.default_rng(seed)
    rows, inner, columns = rng.integers(1, 20, 3)
    a, b = gen.values(rng, (rows, inner), dtype), gen.values(rng, (inner, columns), dtype)
    X, Y = partners(a, b, code, stragglers=2)

    def two_workers():
        gone = rng.permutation(code.shards)[:2]
        return [slot for slot, home in usual_homes(X.code, code.shards).items() if home in gone]

    for change, by in history:
        if change == "repair":
            X, Y = repaired(X, two_workers()), repaired(Y, two_workers())
        elif X.code.shards * by <= 48:
            target = {change: getattr(X.code, change) * by}
            with warnings.catch_warnings(action="ignore", category=dc.CodedWarning):
                X, Y = dask.persist(X.reencode(**target), Y.reencode(**target), scheduler="sync")
    assert (X.code, X.stragglers) == (Y.code, 2)
    r = gen.values(rng, rows, dtype)
    products = X @ Y, X @ b, a @ Y, r @ X, Y @ b.T, X.decode(), Y.decode()
    results = dask.compute(*products, scheduler=losing(two_workers()))
    for result, expected in zip(results, (a @ b, a @ b, a @ b, r @ a, b @ b.T, a, b)):
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("axis", "mnp")
@pytest.mark.parametrize("code", [Code(3, 1, 1, 5), Code(2, 2, 1, 6), Code(2, 1, 2, 7)], ids=repr)
def test_after_a_split_every_two_workers_may_go(code, axis):
    a, b = matrices()
    target = {axis: 2 * getattr(code, axis)}
    X, Y = dask.persist(*(Z.reencode(**target) for Z in partners(a, b, code, stragglers=2)))
    assert [step.kind for step in steps(X.code)] == ["split"]
    products = X @ Y, X @ b, a @ Y
    for gone in itertools.combinations(range(code.shards), 2):
        lost = [2 * worker + child for worker in gone for child in (0, 1)]
        for result in dask.compute(*products, scheduler=losing(lost)):
            assert relative_error(result, a @ b) < 1e-12


@pytest.mark.parametrize(("dtype", "code"), [("f4", Code(6, 1, 1, 8)), ("f8", Code(12, 1, 1, 16))])
def test_repairs_never_break_the_promise(dtype, code):
    a, b = (x.astype(dtype) for x in matrices(24))
    X, spare = dc.encode(a, code).persist(), code.shards - code.threshold
    for turn in range(24):
        neighbours = [(turn * spare + k) % code.shards for k in range(spare)]
        assert_product((X @ b).compute(scheduler=losing(neighbours)), a, b)
        X = repaired(X, neighbours)


def test_a_repair_needs_enough_survivors():
    with pytest.raises(dc.TooFewShardsError):
        repaired(dc.encode(matrices()[0], Code(3, 1, 1, 5)).persist(), [0, 1, 2])


def test_added_shards_stand_in_for_the_first_ones():
    a, b = matrices()
    X, Y = partners(a, b, Code(2, 1, 1, 3))
    longer = graphs.rebuilt(X._shards, after(X.code, CodeStep("extend", "m", 2)), {})
    X = dc.CodedArray(ShardStorage(longer)).persist()
    Y = Y.reencode(like=X).persist()
    assert relative_error((X @ Y).compute(scheduler=losing({0, 1, 2})), a @ b) < 1e-12


def test_refining_p_keeps_the_angles_spread():
    points = circle(after(Code(1, 1, 1, 9), CodeStep("refine", "p", 2)))
    assert set(np.diff(np.sort(points.ticks))) == {2}


def test_a_code_is_its_history():
    X = dc.encode(matrices()[0], Code(1, 1, 1, 8), stragglers=1)
    m_then_n, n_then_m = X.reencode(m=2).reencode(n=2).code, X.reencode(n=2).reencode(m=2).code
    assert len({m_then_n, n_then_m, Code(2, 2, 1, 8)}) == 3
    assert m_then_n == X.reencode(m=2).reencode(n=2).code


def test_shards_are_split_only_when_the_tolerance_needs_it():
    X = dc.encode(matrices()[0], Code(2, 1, 1, 8), stragglers=2).persist()
    assert [X.reencode(m=m).code.shards for m in (4, 6, 8)] == [8, 8, 16]
    assert X.reencode(m=2) is X
    with pytest.warns(dc.CodedWarning, match="tolerates the loss of 0"):
        assert X.reencode(m=8, shards=8).code.shards == 8


def test_persisted_shards_are_refined_each_on_its_own():
    X = dc.encode(matrices()[0], Code(2, 1, 1, 8), stragglers=1).persist()
    finer = X.reencode(m=4, p=2)
    graph, old = dict(finer._shards.graph), set(X._shards.keys((0, 0)))
    assert set(graph) == old | set(finer._shards.keys((0, 0)))
    assert all(len(graph[key].dependencies) == 1 for key in graph.keys() - old)


def test_an_array_that_is_not_persisted_never_makes_its_old_shards():
    a, b = matrices()
    X = dc.encode(da.from_array(a), Code(4, 1, 1, 8), stragglers=1)
    for Z in X.reencode(m=8), X.reencode(m=3), X.reencode(p=2).reencode(m=2):
        assert not any("coded" in key[0] for key in {*X.__dask_graph__()} & {*Z.__dask_graph__()})
        assert_product((Z @ b).compute(scheduler=hasty()), a, b)


@pytest.mark.parametrize("target", [{"m": 2}, {"m": 5}, {"p": 2, "shards": 11}], ids=str)
def test_a_target_that_is_not_local_warns_and_needs_no_source(target):
    a, b = matrices()
    X = dc.encode(a, Code(4, 1, 1, 8), stragglers=1).persist()
    with pytest.warns(dc.CodedWarning, match="data moves"):
        Z = X.reencode(**target)
    assert all(getattr(Z.code, name) == value for name, value in target.items())
    assert_product((Z @ b).compute(scheduler=losing({1})), a, b)


def test_partners_follow_each_other():
    a, b = matrices()
    X, Y = partners(a, b, Code(2, 1, 1, 8), stragglers=1)
    finer = X.reencode(p=2).reencode(n=3).persist()
    for product in (
        finer @ Y,
        X @ Y.reencode(n=2),
        finer @ Y.reencode(like=finer),
        finer @ dc.encode(b, like=finer),
        (Y.T @ finer.T).T,
    ):
        assert_product(product.compute(scheduler=hasty()), a, b)
    assert kinds(finer @ Y) == {"shard", "alias", "multiply", "decode"}


def test_operands_encoded_apart_match():
    (a, b), code = matrices(), Code(2, 2, 2, 11)
    X = dc.encode(da.from_array(a, 3), code)
    Y = dc.encode(da.from_array(b, 5), code, side="right")
    assert_product((X @ Y).compute(scheduler=hasty()), a, b)


def test_operands_that_are_no_partners_multiply_too():
    a, b = matrices(6, 6, 6)
    X, Y = partners(a, b, Code(1, 1, 1, 8), stragglers=1)
    for left, right in [
        (X.reencode(m=2), Y.reencode(n=2)),
        (X.reencode(m=2), dc.encode(b, Code(2, 1, 1, 8), side="right")),
        (X, dc.encode(b, Code(2, 1, 1, 4))),
        (X, dc.encode(b, X.code, side="right", chunks=3)),
        (Y, X),
        (X.T, X),
    ]:
        assert_product((left @ right).compute(scheduler=hasty()), left.compute(), right.compute())


@pytest.mark.parametrize("dtype", ["f2", "f8", "c8", "?", "i1", "i8"])
def test_nbytes_is_what_the_shards_hold(dtype):
    a = gen.values(np.random.default_rng(0), (101, 37), dtype)
    a.flat[::5] = np.iinfo(dtype).min if a.dtype.kind == "i" else 1
    X = dc.encode(a, Code(3, 1, 2, 9), chunks=(60, 37), stragglers=1).persist()
    for Z in X, X.reencode(m=6).persist():
        assert Z.nbytes == sum(shard.nbytes for shard in Z._shards.graph.values())
