"""Time solvers and fits beside Dask's and scikit-learn's: ``python -m benchmarks.fits``.

Each result's error is measured too, by how far it is from satisfying its own equations.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click
import dask
import dask.array as da
import numpy as np
from distributed import wait
from numpy.linalg import norm
from scipy import sparse, special
from sklearn import decomposition, linear_model

import dask_coded as dc
from benchmarks.rig import CONDITIONS, Rig, median, rig, spread
from dask_coded import ml
from dask_coded.cli.clusters import finished
from estimators.tables import print_table

# The shape of each matrix, and the work that is done on it.
MATRICES = {
    "operator": ((48_000, 2_000), ["gram_operator"]),
    "wide": ((3_000, 16_000), ["Ridge", "PCA"]),
    "classes": ((4_000, 12_000), ["LogisticRegression"]),
    "sparse": ((200_000, 15_000), ["PCA"]),
    "tall": ((240_000, 400), ["Ridge", "PCA", "LogisticRegression", "svd", "qr", "lstsq"]),
}
WORKS = sorted({work for _, works in MATRICES.values() for work in works})
CHUNKS, FACTORS, ENTRIES_A_ROW, PRODUCTS = 8, 10, 25, 20
SAMPLED_ROWS = 2000  # on which the product of a decomposition's factors is checked


class Data(NamedTuple):
    """A persisted matrix and its targets, with copies in this process."""

    X: da.Array
    x: Any
    y: np.ndarray

    def persisted(self, column: np.ndarray) -> da.Array:
        with dask.annotate(coded_backups=True):
            return finished(da.from_array(column, self.X.chunks[:1]).map_blocks(np.copy))


class Race(NamedTuple):
    """One row of the table. ``error`` takes the result of either job."""

    title: str
    peer: str
    theirs: Callable[[], Any]
    ours: Callable[[], Any]
    error: Callable[[Any], float]
    kept: Any  # one of whose holders is frozen


@click.command(context_settings={"show_default": True})
@click.option("--matrix", "matrices", type=click.Choice(list(MATRICES)), multiple=True)
@click.option("--work", "works", type=click.Choice(WORKS), multiple=True)
@click.option("--rounds", type=click.IntRange(min=1), default=1)
@click.option("--healthy", is_flag=True, help="Leave out the faults.")
@click.option("--toy", is_flag=True, help="Use tiny matrices, only to see that it runs.")
def fits(matrices: tuple, works: tuple, rounds: int, healthy: bool, toy: bool) -> None:
    """Print the table as Markdown. Small fits that are not timed come first."""
    with rig(3 if toy else 8) as bench:
        small = _data("tall", 800, 20)
        for model in ml.Ridge(), ml.LogisticRegression(), ml.PCA(svd_solver="arpack"):
            model.fit(small.X, small.y > 0)
        lines = [
            _line(bench, race, rounds, healthy)
            for name in matrices or MATRICES
            for race in _races(name, works or WORKS, 100 if toy else 1)
        ]
    header = "work", "peer", "its time", "ours", "ratio", "frozen", "its error", "our error"
    print_table("Solvers and fits", header, lines)


def _line(bench: Rig, race: Race, rounds: int, healthy: bool) -> list[str]:
    def timed(job: Callable[[], Any], condition: str = "healthy") -> tuple[list, float]:
        readings, errors = [], []
        for turn in range(rounds):
            reading, result = bench.measure(job, CONDITIONS[condition], kept=race.kept, turn=turn)
            readings.append(reading)
            errors.append(race.error(result))
            del result  # or Dask would give the next round this one's results
        return readings, max(errors)

    with warnings.catch_warnings(action="ignore"):
        bench.prepare(coded=False)
        theirs, their_error = timed(race.theirs)
    bench.prepare(coded=True)
    ours, error = timed(race.ours)
    frozen, frozen_error = ([], 0) if healthy else timed(race.ours, "frozen")
    times = [spread([each.seconds for each in x]) if x else "" for x in (theirs, ours, frozen)]
    times.insert(2, f"{median(ours).seconds / median(theirs).seconds:.2f}×")
    line = [race.title, race.peer, *times, f"{their_error:.0e}", f"{max(error, frozen_error):.0e}"]
    click.echo(" | ".join(line), err=True)
    return line


def _races(name: str, wanted: tuple, shrink: int) -> Iterator[Race]:
    (rows, columns), works = MATRICES[name]
    if works := [work for work in works if work in wanted]:
        data = _data(name, rows // shrink, max(2 * FACTORS, columns // shrink))
        where = f"{name} " * (name == "sparse") + "{}×{}".format(*data.x.shape)
        for work in works:
            race = _RACES[work](data)
            yield race._replace(title=f"{race.title}, {where}")


def _data(name: str, rows: int, columns: int) -> Data:
    """Return noise. A wide matrix has factors that stand out, and sparse columns differ in fill."""
    height = -(-rows // CHUNKS)

    def chunk(block_id: tuple[int, int]) -> Any:
        rng = np.random.default_rng(block_id)
        if name == "sparse":
            places = (columns * rng.random((height, ENTRIES_A_ROW)) ** 3).astype(int)
            index = np.arange(height).repeat(ENTRIES_A_ROW), places.ravel()
            return sparse.csr_matrix((rng.random(places.size), index), (height, columns))
        values = rng.standard_normal((height, columns))
        if columns > rows:
            values[:, :FACTORS] *= np.linspace(20, 10, FACTORS)
        return values

    meta = sparse.csr_matrix((0, 0)) if name == "sparse" else np.empty((0, 0))
    with dask.annotate(coded_backups=True):
        lazy = da.map_blocks(chunk, chunks=((height,) * CHUNKS, (columns,)), dtype=float, meta=meta)
    X, rng = finished(lazy), np.random.default_rng(0)
    x = X.compute()
    score = x @ rng.standard_normal(columns)
    return Data(X, x, score / score.std() + rng.standard_normal(len(score)))


def _gram_operator(data: Data) -> Race:
    A, X, rng = data.X, dc.encode(data.X).persist(), np.random.default_rng(0)
    wait(X)

    def products(multiply: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return [(w, multiply(w)) for w in rng.standard_normal((PRODUCTS, A.shape[1]))][-1]

    return Race(
        f"{PRODUCTS} of `X.gram_operator() @ w`",
        "Dask",
        lambda: products(lambda w: (A.T @ (A @ w)).compute()),
        lambda: products(X.gram_operator().matvec),
        lambda last: norm(data.x.T @ (data.x @ last[0]) - last[1]) / norm(last[1]),
        X,
    )


def _linear_model(name: str, data: Data) -> Race:
    y = data.y if name == "Ridge" else data.y > 0
    lazy_y = data.persisted(y)

    def error(model: Any) -> float:
        """Return the gradient of the penalised loss, over its size with no coefficients."""
        coef = model.coef_.ravel()
        scores = data.x @ coef + model.intercept_
        residuals = (scores if name == "Ridge" else special.expit(scores)) - y
        return norm([*(residuals @ data.x + coef), residuals.sum()]) / norm((y - y.mean()) @ data.x)

    return Race(
        f"`{name}`",
        "scikit-learn",
        lambda: getattr(linear_model, name)().fit(data.x, y),
        lambda: getattr(ml, name)().fit(data.X, lazy_y),
        error,
        data.X,
    )


def _pca(data: Data) -> Race:
    count = 3 * FACTORS if sparse.issparse(data.x) else FACTORS

    def error(model: Any) -> float:
        """Return the largest residual of a component as an eigenvector, over its eigenvalue."""
        vectors, squares = model.components_.T, model.singular_values_**2
        scores = data.x @ vectors
        image = data.x.T @ (scores - scores.mean(axis=0))
        return max(norm(image - vectors * squares, axis=0) / squares)

    return Race(
        f"`PCA({count})`",
        "scikit-learn",
        lambda: decomposition.PCA(count).fit(data.x),
        lambda: ml.PCA(count).fit(data.X),
        error,
        data.X,
    )


def _decomposition(name: str, data: Data) -> Race:
    def job(module: Any) -> tuple:
        """Return all the factors, with the tall one computed and left on the cluster."""
        factors = dask.persist(*getattr(module, name)(data.X))
        wait([each for each in factors if isinstance(each, da.Array)])
        return factors

    def error(factors: tuple) -> float:
        """Return the worse of the product's error and the tall factor's loss of orthogonality."""
        tall, rows = factors[0], data.x[:SAMPLED_ROWS]
        gram, top, *small = dask.compute(tall.T @ tall, tall[:SAMPLED_ROWS], *factors[1:])
        product = top @ small[0] if name == "qr" else top * small[0] @ small[1]
        return max(norm(product - rows) / norm(rows), abs(gram - np.eye(len(gram))).max())

    theirs, ours = (functools.partial(job, module) for module in (da.linalg, dc.linalg))
    return Race(f"`linalg.{name}`", "Dask", theirs, ours, error, data.X)


def _lstsq(data: Data) -> Race:
    b = data.persisted(data.y)
    return Race(
        "`linalg.lstsq`",
        "Dask",
        lambda: dask.compute(*da.linalg.lstsq(data.X, b)),
        lambda: dc.linalg.lstsq(data.X, b),
        lambda found: norm((data.x @ found[0] - data.y) @ data.x) / norm(data.y @ data.x),
        data.X,
    )


_RACES: dict[str, Callable[[Data], Race]] = {
    "gram_operator": _gram_operator,
    "Ridge": functools.partial(_linear_model, "Ridge"),
    "LogisticRegression": functools.partial(_linear_model, "LogisticRegression"),
    "PCA": _pca,
    "svd": functools.partial(_decomposition, "svd"),
    "qr": functools.partial(_decomposition, "qr"),
    "lstsq": _lstsq,
}

if __name__ == "__main__":
    fits()
