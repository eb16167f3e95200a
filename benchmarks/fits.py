"""Whole fits, beside dask-ml's and scikit-learn's: ``python -m benchmarks.fits``."""

import importlib.util
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import click
import dask
import dask.array as da
import numpy as np
from scipy import sparse
from sklearn import decomposition, linear_model

from benchmarks.rig import CONDITIONS, Reading, Rig, median, rig, spread
from dask_coded import ml
from dask_coded.cli.clusters import finished
from dask_coded.text import amount
from estimators.tables import print_table

SHAPES = {"tall": (240_000, 400), "wide": (4_000, 12_000), "sparse": (400_000, 20_000)}
MODELS = "Ridge", "PCA", "LogisticRegression"
CHUNKS, FACTORS, ENTRIES_A_ROW = 8, 10, 25


@click.command(context_settings={"show_default": True})
@click.option("--matrix", "matrices", type=click.Choice(list(SHAPES)), multiple=True)
@click.option("--model", "models", type=click.Choice(MODELS), multiple=True)
@click.option("--rounds", type=click.IntRange(min=1), default=3)
@click.option("--dask-ml/--no-dask-ml", "peers", default=True, help="If it is installed.")
@click.option("--healthy", is_flag=True, help="Leave out the faults.")
@click.option("--toy", is_flag=True, help="Use tiny matrices, only to see that it runs.")
def fits(
    matrices: tuple, models: tuple, rounds: int, peers: bool, healthy: bool, toy: bool
) -> None:
    """Print the table as Markdown. Each contender first has a small fit that is not timed."""
    with rig(3 if toy else 8) as bench:
        lines = [
            line
            for name in matrices or SHAPES
            for line in _race(
                bench, name, models or MODELS, rounds, peers, healthy, 100 if toy else 1
            )
        ]
    header = "matrix", "model", "dask-ml", "scikit-learn", "ours", "at 5%", "frozen", "peak memory"
    print_table("Fits", header, lines)


def _race(
    bench: Rig, name: str, models: tuple, rounds: int, peers: bool, healthy: bool, shrink: int
) -> Iterator[list[str]]:
    rows, columns = SHAPES[name][0] // shrink, max(2 * FACTORS, SHAPES[name][1] // shrink)
    X = finished(_matrix(rows, columns, name == "sparse"))
    x, rng = X.compute(), np.random.default_rng(0)
    score = x @ rng.standard_normal(columns)
    target = score / score.std() + rng.standard_normal(rows)
    for model in models:
        y = {"Ridge": target, "PCA": None, "LogisticRegression": target > 0}[model]
        lazy_y = None if y is None else finished(da.from_array(y, X.chunks[:1]).map_blocks(np.copy))

        def timed(
            make: Callable, data: Any, y: Any, condition: str = "healthy", rounds: int = rounds
        ) -> list[Reading]:
            make().fit(data[:200], None if y is None else y[:200])
            how = {"fault": CONDITIONS[condition], "kept": X}
            return [
                bench.measure(lambda: make().fit(data, y), turn=turn, **how)[0]
                for turn in range(rounds)
            ]

        with warnings.catch_warnings(action="ignore"):
            bench.prepare(coded=False)
            theirs = _dask_ml(model) if peers and name == "tall" else None
            cells = [timed(theirs, X, lazy_y, rounds=1) if theirs else []]
            cells.append(timed(_maker(model, linear_model, decomposition), x, y))
        bench.prepare(coded=True)
        for condition in "healthy", "5%", "frozen":
            is_wanted = (name == "tall" and not healthy) or condition == "healthy"
            cells.append(timed(_maker(model, ml, ml), X, lazy_y, condition) if is_wanted else [])
        times = [spread([each.seconds for each in cell]) if cell else "" for cell in cells]
        line = [f"{name}, {rows}×{columns}", model, *times, amount(median(cells[2]).peak_bytes)]
        click.echo(" | ".join(line), err=True)
        yield line


def _matrix(rows: int, columns: int, is_sparse: bool) -> da.Array:
    """Noise. A wide matrix has a few factors that stand out, and sparse columns differ in fill."""
    height = -(-rows // CHUNKS)

    def chunk(block_id: tuple[int, int]) -> Any:
        rng = np.random.default_rng(block_id)
        if is_sparse:
            places = (columns * rng.random((height, ENTRIES_A_ROW)) ** 3).astype(int)
            index = np.arange(height).repeat(ENTRIES_A_ROW), places.ravel()
            return sparse.csr_matrix((rng.random(places.size), index), (height, columns))
        values = rng.standard_normal((height, columns))
        values[:, :FACTORS] *= np.linspace(20, 10, FACTORS) if columns > rows else 1
        return values

    meta = sparse.csr_matrix((0, 0)) if is_sparse else np.empty((0, 0))
    with dask.annotate(coded_backups=True):
        return da.map_blocks(chunk, chunks=((height,) * CHUNKS, (columns,)), dtype=float, meta=meta)


def _maker(model: str, linear: Any, projections: Any) -> Callable[[], Any]:
    return (lambda: projections.PCA(FACTORS)) if model == "PCA" else getattr(linear, model)


def _dask_ml(model: str) -> Callable[[], Any] | None:
    if not importlib.util.find_spec("dask_ml"):
        return None
    import dask_ml.decomposition
    import dask_ml.linear_model

    model = "LinearRegression" if model == "Ridge" else model  # which has an L2 penalty
    return _maker(model, dask_ml.linear_model, dask_ml.decomposition)


if __name__ == "__main__":
    fits()
