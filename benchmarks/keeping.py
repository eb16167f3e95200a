"""Stored data beside a persisted dask array: ``python -m benchmarks.keeping``."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import click
import dask.array as da
import numpy as np
from distributed import wait
from scipy import sparse

import dask_coded as dc
from benchmarks.rig import CONDITIONS, Rig, rig
from dask_coded.cli.clusters import finished
from dask_coded.cli.faults import Faults
from estimators.tables import print_table

JOBS = {
    "`X.mean(axis=0)`": lambda X: X.mean(axis=0),
    "`X[::2].sum()`": lambda X: X[::2].sum(),
    "`(X * X).sum(axis=1)`": lambda X: (X * X).sum(axis=1),
}
PARTS = "making", "jobs", "appends", "pagerank"
STEPS = 20  # of PageRank


@click.command()
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True)
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--toy", is_flag=True, help="Use tiny matrices, only to see that it runs.")
def keeping(parts: tuple[str, ...], rounds: int, toy: bool) -> None:
    """Print the table as Markdown."""
    every = dict(zip(PARTS, (_making, _jobs, _appends, _pagerank)))
    with rig(4 if toy else 8) as bench:
        lines = [
            x for part in parts or every for x in every[part](bench, rounds, 100 if toy else 1)
        ]
    print_table("Keeping data", ("work", "against", "that, ours", "ratio", "note"), lines)


def _line(work: str, against: str, theirs: list[float], ours: list[float], fault: str = "") -> list:
    ratio = statistics.median(ours) / statistics.median(theirs)
    times = ", ".join(f"{statistics.median(each):.2g} s" for each in (theirs, ours))
    line = [work, against, times, f"{ratio:.2f}", fault]
    click.echo(" | ".join(line), err=True)
    return line


def _times(bench: Rig, job: Callable[[], Any], rounds: int, **how: Any) -> list[float]:
    return [bench.measure(job, turn=turn, **how)[0].seconds for turn in range(rounds)]


def _random(shape: tuple[int, int], chunks: int) -> da.Array:
    return da.random.default_rng().random(shape, chunks=(-(-shape[0] // chunks), -1))


def _making(bench: Rig, rounds: int, shrink: int) -> Iterator[list[str]]:
    shape = 48_000 // shrink, 2000 // shrink
    ways = {
        "`dc.persist`": lambda a: dc.persist(a, stragglers=2),
        "`encode`": lambda a: dc.encode(a, stragglers=2).persist(),
    }

    def made(way: Callable[[da.Array], Any], chunks: int) -> tuple[float, float, float]:
        """Return the seconds, and the bytes kept and the peak beyond those, over the data's."""
        reading, kept = bench.measure(lambda: _waited(way(_random(shape, chunks))))
        bench.settle()
        held = sum(ws.nbytes for ws in bench.client.cluster.scheduler.workers.values())
        nbytes = 8 * kept.size
        return reading.seconds, held / nbytes, (reading.peak_bytes - held) / nbytes

    for chunks in 8, 80:
        bench.prepare(coded=False)
        theirs = [made(da.Array.persist, chunks)[0] for _ in range(rounds)]
        bench.prepare(coded=True)
        for name, way in ways.items():
            ours, *sizes = zip(*(made(way, chunks) for _ in range(rounds)))
            note = "keeps {:.2f}×, with {:.2f}× more at its peak".format(
                *map(statistics.median, sizes)
            )
            yield _line(f"{name}, {chunks} chunks", "`persist`", theirs, list(ours), note)


def _waited(collection: Any) -> Any:
    wait(collection)
    return collection


def _jobs(bench: Rig, rounds: int, shrink: int) -> Iterator[list[str]]:
    shape, theirs = (48_000 // shrink, 2000 // shrink), {}

    def times(matrix: da.Array, job: Callable[..., da.Array]) -> list[float]:
        """Each is the mean of ten in a row, since one is too short to time."""
        ten = _times(bench, lambda: [job(matrix).compute() for _ in range(10)], rounds)
        return [each / 10 for each in ten]

    bench.prepare(coded=False)
    for chunks in 2, 8:
        a = finished(_random(shape, chunks))
        theirs |= {(name, chunks): times(a, job) for name, job in JOBS.items()}
    del a
    X = finished(dc.encode(_random(shape, 8), stragglers=2))
    for turn, (name, job) in enumerate(JOBS.items()):
        expected, ours = job(X).compute(), times(X, job)

        def twice(job: Callable[..., da.Array] = job, expected: Any = expected) -> float:
            np.testing.assert_allclose(job(X).compute(), expected)
            start = time.perf_counter()
            job(X).compute()
            return time.perf_counter() - start

        both, second = bench.measure(twice, Faults.freeze, kept=X, turn=turn)
        note = f"one frozen: {both.seconds - second:.2g} s, and then {second:.2g} s"
        yield _line(name, "the same chunks", theirs[name, 8], ours, note)
        yield _line(name, "two chunks", theirs[name, 2], ours)


def _appends(bench: Rig, rounds: int, shrink: int) -> Iterator[list[str]]:
    rows, columns, count = 48_000 // shrink, 2000 // shrink, 200 // shrink
    bench.prepare(coded=True)

    def encoded(rows: int) -> dc.CodedArray:
        return finished(dc.encode(_random((rows, columns), 2), stragglers=2))

    fresh, X = _times(bench, lambda: encoded(rows), rounds), encoded(rows)
    ours = _times(bench, lambda: finished(X.append(_random((rows // 100, columns), 1))), rounds)
    yield _line("appending 1% more rows", "encoding", fresh, ours)

    rng, grown = np.random.default_rng(), X
    for _ in range(count):
        wait(grown := grown.append(rng.random((5, columns))).persist())
    X, w = encoded(len(grown)), rng.random(columns)
    ways = {"`X @ w`": lambda X: (X @ w).compute(), "`X.matvec(w)`": lambda X: X.matvec(w)}
    for name, way in ways.items():
        times = (
            _times(bench, lambda x=x, way=way: [way(x) for _ in range(10)], rounds)
            for x in (X, grown)
        )
        yield _line(f"ten {name} after {count:,} appends", "a fresh array", *times)


def _pagerank(bench: Rig, rounds: int, shrink: int) -> Iterator[list[str]]:
    pages, links = 500_000 // shrink, 20

    def transitions(chunks: int) -> da.Array:
        def chunk(block_id: tuple[int, int]) -> sparse.csr_matrix:
            rng, height = np.random.default_rng(block_id), pages // chunks
            sources = np.sort(rng.integers(0, pages, (height, links), "int32")).ravel()
            starts = np.arange(0, sources.size + 1, links, dtype="int32")
            return sparse.csr_matrix(
                (rng.random(sources.size) / links, sources, starts), (height, pages)
            )

        sizes, meta = ((pages // chunks,) * chunks, (pages,)), sparse.csr_matrix((0, 0))
        return da.map_blocks(chunk, chunks=sizes, meta=meta, name=f"links-{chunks}")

    def ranks(times: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        rank = np.full(pages, 1 / pages)
        for _ in range(STEPS):
            rank = 0.85 * times(rank) + 0.15 / pages
        return rank

    def by_dask(a: da.Array) -> np.ndarray:
        """Dask's own ``@`` cannot take SciPy's chunks."""
        how = {"drop_axis": 1, "dtype": float}
        return ranks(lambda w: a.map_blocks(sparse.csr_matrix.dot, w, **how).compute())

    bench.prepare(coded=False)
    theirs = []
    for chunks in 8, 4, 2:
        a = finished(transitions(chunks))
        theirs.append(_times(bench, lambda a=a: by_dask(a), rounds))
    expected, X = by_dask(a), finished(dc.encode(a, stragglers=2))
    del a
    ours = _times(bench, lambda: ranks(X.matvec), rounds)
    how = {"after": min(ours) / 2, "kept": X}
    killed, result = bench.measure(lambda: ranks(X.matvec), CONDITIONS["killed"], **how)
    np.testing.assert_allclose(result, expected)
    work, best = f"PageRank, {pages * links:,} entries", min(theirs, key=statistics.median)
    yield _line(work, "plain Dask", best, ours, f"one killed: {killed.seconds:.2g} s")


if __name__ == "__main__":
    keeping()
