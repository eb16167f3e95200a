"""What the planner chooses. All of it holds for any sane cost model."""

import math
import subprocess
import sys
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest

import dask_coded as dc
from dask_coded.cost.model import shipped_model
from dask_coded.planning.planner import Planner
from dask_coded.planning.sizes import Axis, Cluster, MatmulProblem

PLAIN = dc.Code(1, 1, 1, 2)


def planner(rows, inner, columns, *, fixed=False, memory=2e9, workers=8, threads=1, code=PLAIN):
    axes = Axis((rows,), fixed), Axis((inner,)), Axis((columns,), fixed)
    cluster = Cluster(workers, threads, workers * threads, memory)
    return Planner(MatmulProblem(*axes, np.dtype(float)), cluster, shipped_model(), 1, code)


def tile_bytes(plan):
    return 8 * math.prod(map(max, plan.chunks))


def test_a_huge_outer_product_gets_squarish_tiles_that_fit_a_worker():
    plan = planner(10**6, 1, 10**6).best()
    height, width = map(max, plan.chunks)
    assert tile_bytes(plan) < 2e9 / 4
    assert 1 / 64 < height / width < 64


@pytest.mark.parametrize(
    ("shape", "chunks"), [((2000, 2000, 2000), (100, 100, 100)), ((440, 2000, 560), (11, 40, 40))]
)
def test_small_chunks_are_merged_before_multiplying(shape, chunks):
    a, b = da.ones(shape[:2], chunks=chunks[:2]), da.ones(shape[1:], chunks=chunks[1:])
    plan = dc.plan(a, b, workers=8)
    assert math.prod(map(len, plan.chunks)) * len(plan._inner) <= 64
    assert plan.seconds < plan.dask_seconds / 2


def test_chunks_that_are_asked_for_are_kept():
    plan = dc.plan((4000, 25), (25, 1500), workers=8, chunks=(500, 500))
    assert {each.chunks for each in (plan, *plan.alternatives)} == {((500,) * 8, (500,) * 3)}


@pytest.mark.parametrize("memory", [1e9, 2e9, 3e9, 4e9])
@pytest.mark.parametrize("code", [PLAIN, dc.Code(3, 2, 1, 8)])
def test_a_large_tile_that_is_asked_for_is_not_summed_from_slivers(code, memory):
    plan = planner(4800, 4800, 4800, fixed=True, memory=memory, code=code).best()
    assert len(plan._inner) <= 8


def test_the_choice_is_no_slower_than_any_other():
    chooser = planner(3000, 5000, 2000)
    best = chooser.best()
    times = [plan.seconds for plan in (best, *best.alternatives)]
    assert len(times) > 2
    assert times == sorted(times)
    assert best.seconds == pytest.approx(chooser.sweep()[0].seconds)


def test_a_large_product_keeps_every_worker_busy():
    plan = planner(20_000, 20_000, 20_000, workers=32, memory=None).best()
    assert math.prod(map(len, plan.chunks)) * len(plan._inner) >= 24


@pytest.mark.parametrize("threads", [1, 64])
def test_tiles_shrink_to_fit(threads):
    plan = planner(20_000, 20_000, 20_000, memory=1e8, threads=threads).best()
    assert threads * tile_bytes(plan) < 1e8 / 4
    assert "spills" in repr(plan)


@pytest.mark.parametrize(
    ("fixed", "memory", "message"),
    [
        (True, 1e8, r"needs [3-9]\.\d+ GB, and has 100 MB.*`chunks`"),
        (False, 2e3, "kB, and has 2 kB"),
    ],
)
def test_no_room_says_how_much_is_needed(fixed, memory, message):
    with pytest.raises(dc.CodedError, match=f"No plan fits in memory.*{message}"):
        planner(20_000, 20_000, 20_000, fixed=fixed, memory=memory).best()


def test_few_tilings_are_weighed_for_a_million_rows_on_a_thousand_workers():
    chooser = planner(10**6, 10**6, 10**6, workers=1000)
    assert len(chooser._tilings()) < 3000
    assert chooser.best().extrapolates


def test_plain_dask_is_given_good_chunks_when_the_operands_have_none():
    chooser = planner(6000, 6000, 6000)
    one_chunk = replace(chooser, problem=replace(chooser.problem, left=(6000, 6000)))
    assert chooser.plain_dask().seconds < one_chunk.plain_dask().seconds / 2
    assert "its best chunks" in repr(dc.plan((60, 60), (60, 60)))
    assert "chunks as given" in repr(dc.plan(da.ones((60, 60)), (60, 60)))


@pytest.mark.parametrize(
    ("a", "b"), [((0, 5), (5, 3)), ((4, 0), (0, 3)), ((7,), (7,)), ((6, 2, 4, 5), (5,))]
)
def test_odd_shapes_have_a_plan_that_prints(a, b):
    plan = dc.plan(a, b, workers=4)
    assert tuple(map(sum, plan.chunks)) == (np.ones(a) @ np.ones(b)).shape
    assert "chosen" in repr(plan)


def test_unknown_chunks_have_a_plan_that_prints():
    a = da.ones((100, 5), chunks=(20, 5))
    assert " ? × " in repr(dc.plan(a[a[:, 0] > 0], (5, 3), workers=4))


@pytest.mark.usefixtures("light_processes")
def test_a_product_imports_no_library_for_fitting():
    script = (
        "import sys, dask_coded as dc; dc.plan((9000, 900), (900, 9), workers=8);"
        "dc.coded_matmul([[1.0]], [[2.0]], stragglers=1).compute();"
        "sys.exit(' '.join({'xgboost', 'sklearn'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
