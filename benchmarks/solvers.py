"""Ridge and `svds` over plain Dask and over coded products: ``python -m benchmarks.solvers``."""

import statistics
from collections.abc import Callable
from typing import Any

import click
import dask.array as da
import numpy as np
from scipy.sparse.linalg import LinearOperator, svds

import dask_coded as dc
from benchmarks.rig import CONDITIONS, rig, spread
from dask_coded.cli.clusters import finished
from dask_coded.ml.solvers import Centred, ridge
from estimators.tables import print_table


@click.command()
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--toy", is_flag=True, help="Use a tiny matrix, only to see that it runs.")
def solvers(rounds: int, toy: bool) -> None:
    """Print the table as Markdown. Both get the same solver, and a matrix that is persisted."""
    rows, columns = (400, 8) if toy else (48_000, 2000)
    random, lines = np.random.default_rng(0), []
    y = random.standard_normal(rows)
    fits: dict[str, Callable[[LinearOperator], np.ndarray]] = {
        "Ridge": lambda X: ridge(Centred(X, np.ones(rows)), y, tol=1e-6).coef,
        "svds": lambda X: svds(X, 1, ncv=4, tol=1e-3, v0=np.ones(columns))[1],
    }
    with rig(3 if toy else 8) as bench:
        source = da.random.default_rng(0).random((rows, columns), chunks=(rows // 16, -1))
        chunkings = [finished(source.rechunk((rows // n, -1))) for n in (2, 8, 16)]
        coded = finished(dc.encode(source, stragglers=1 if toy else 2))
        for condition in ["healthy"] if toy else ["healthy", "5%"]:

            def run(fit: Any, X: Any, condition: str = condition) -> tuple[float, np.ndarray]:
                view = X.as_operator() if X is coded else _plain_operator(X)
                reading, result = bench.measure(lambda: fit(view), CONDITIONS[condition], kept=X)
                return reading.seconds, result

            def both_ways(X: LinearOperator) -> None:
                for _ in range(3):
                    X.rmatvec(X.matvec(random.random(columns)))

            best = min(chunkings, key=lambda X: run(both_ways, X)[0])
            for name, fit in fits.items():
                theirs, ours = zip(*((run(fit, best), run(fit, coded)) for _ in range(rounds)))
                np.testing.assert_allclose(ours[0][1], theirs[0][1], rtol=1e-4, atol=1e-6)
                times = [[seconds for seconds, _ in runs] for runs in (theirs, ours)]
                ratio = statistics.median(times[0]) / statistics.median(times[1])
                lines.append((name, condition, *map(spread, times), f"{ratio:.1f}"))
    header = "solver", "condition", "plain Dask", "dask-coded", "times faster"
    print_table(f"Solvers on a persisted {rows}×{columns} matrix", header, lines)


def _plain_operator(a: da.Array) -> LinearOperator:
    def forward(block: np.ndarray) -> np.ndarray:
        return (a @ block).compute()

    def backward(block: np.ndarray) -> np.ndarray:
        return (da.from_array(block.T) @ a).compute().T

    return LinearOperator(a.shape, forward, backward, forward, a.dtype, backward)


if __name__ == "__main__":
    solvers()
