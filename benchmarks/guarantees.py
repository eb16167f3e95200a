"""What NumPy's answers cost, and gain: ``python -m benchmarks.guarantees``."""

import operator
import statistics
import time
from collections.abc import Callable
from typing import Any

import click
import dask.array as da
import numpy as np
from threadpoolctl import threadpool_limits

import dask_coded as dc
from benchmarks.rig import rig, spread
from dask_coded.cli.clusters import finished
from dask_coded.coding.decoding import Goal
from dask_coded.coding.kernels import blocks, decode, encode, multiply
from dask_coded.coding.quorum import Quorum
from estimators.tables import print_table

FLOAT = np.dtype(float)


@click.command()
@click.option("--toy", is_flag=True, help="Use tiny matrices, only to see that it runs.")
def guarantees(toy: bool) -> None:
    """Print the tables as Markdown. Nothing else should be running."""
    shrink = 40 if toy else 1
    _gram(40_000 // shrink, 800 // shrink)
    with threadpool_limits(1):
        lines = [_single(4800 // shrink)]
    print_table(
        "Scales, non-finite values and checksums, on ordinary floats and one core",
        ("kernels of", "with them", "they take", "share"),
        ((title, f"{t:.3g} s", f"{own:.2g} s", f"{own / t:.1%}") for title, t, own in lines),
    )


def _gram(rows: int, columns: int) -> None:
    def run(multiply: Callable[..., da.Array], G: da.Array) -> float:
        reading, result = bench.measure(lambda: multiply(G.T, G).compute())
        np.testing.assert_array_equal(result, exact)
        return reading.seconds

    def ours(a: da.Array, b: da.Array) -> da.Array:
        return dc.coded_matmul(a, b, dtype="int32")

    values = np.random.default_rng(0).integers(0, 3, (rows, columns), dtype="int8")
    exact = values.T.astype(float) @ values.astype(float)
    with rig() as bench:
        G = finished(da.from_array(values, (rows // 8, -1)))
        chunkings = (rows // 8, -1), (rows // 80, -1), (rows // 20, columns // 4)
        casts = [finished(G.astype("int32").rechunk(chunks)) for chunks in chunkings]
        best = min(casts, key=lambda cast: run(operator.matmul, cast))
        times = [*zip(*((run(operator.matmul, best), run(ours, G)) for _ in range(3)))]
    ratio = statistics.median(times[0]) / statistics.median(times[1])
    print_table(
        f"The exact Gram matrix of {rows:,} × {columns} int8",
        ("plain Dask, as int32", 'ours, `dtype="int32"`', "ratio"),
        [(*map(spread, times), f"{ratio:.1f}")],
    )


def _single(side: int) -> tuple[str, float, float]:
    code, random = dc.Code(3, 2, 1, 8), np.random.default_rng(0)
    operands = {name: random.standard_normal((side, side)) for name in ("left", "right")}
    quorum, slots = Quorum(Goal(code)), range(code.threshold)

    def careful() -> list[Any]:
        left, right = (
            encode.survey(x, side=s, dtype=FLOAT, paired=True) for s, x in operands.items()
        )
        return [
            encode.cut(left, right.notes, code=code, side="left"),
            encode.cut(right, left.notes, code=code, side="right"),
        ]

    def bare() -> list[Any]:
        pairs = zip((operands["left"], operands["right"].T), operands)
        return [blocks.cut(x, encode.operand_cuts(code, name)) for x, name in pairs]

    start, stacks = time.perf_counter(), careful()
    products = [
        multiply.pair(
            *(encode.encode(x, code=code, side=s, slot=i) for s, x in zip(operands, stacks)),
            dtype=FLOAT,
        )
        for i in slots
    ]
    tile = decode.tile(*products, quorum=quorum, dtype=FLOAT)
    whole = time.perf_counter() - start
    own = _best(careful) - _best(bare) + _best(lambda: decode._finish(tile, products[0], FLOAT, 1))
    return f"{side}² with Code(3,2,1,8)", whole, own


def _best(function: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return min(once() for _ in range(5))


if __name__ == "__main__":
    guarantees()
