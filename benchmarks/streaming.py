"""Products larger than memory, and graphs of many tiles: ``python -m benchmarks.streaming``."""

import tempfile
import time
from pathlib import Path

import click
import dask.array as da
import numpy as np

import dask_coded as dc
from benchmarks.rig import rig
from dask_coded.cli.clusters import finished
from dask_coded.text import amount, duration
from estimators.tables import print_table

_INNER = 1000


@click.command()
@click.option("--toy", is_flag=True, help="Use tiny products, only to see that it runs.")
def streaming(toy: bool) -> None:
    """Print the tables as Markdown. It writes 7 GB to the temporary folder."""
    _zarr_to_zarr(2000 if toy else 400_000)
    _many_tiles((2, 4) if toy else (10, 32))


def _zarr_to_zarr(rows: int, workers: int = 4, memory: float = 8e8) -> None:
    with tempfile.TemporaryDirectory() as name, rig(workers, memory_limit=memory) as bench:
        folder, random, lines = Path(name), da.random.default_rng(), []
        _write(random.random((rows, _INNER), chunks=(2000, -1)), folder / "a")
        _write(random.random((_INNER, _INNER), chunks=-1), folder / "b")
        a, b = da.from_zarr(folder / "a"), da.from_zarr(folder / "b")
        for title, code in {"default plan": None, "Code(3,1,1,4)": dc.Code(3, 1, 1, 4)}.items():
            before = set(bench.client.nthreads())
            c = dc.coded_matmul(a, b, code=code, chunks=(2000, -1))
            reading, _ = bench.measure(lambda c=c: _write(c, folder / "c"))
            sample = slice(None, None, rows // 4)
            expected = a[sample].compute() @ b.compute()
            np.testing.assert_allclose(da.from_zarr(folder / "c")[sample], expected, rtol=1e-9)
            killed = len(before - set(bench.client.nthreads()))
            lines.append(
                (title, duration(reading.seconds), amount(reading.peak_bytes), str(killed))
            )
    sizes = amount(a.nbytes + b.nbytes + c.nbytes), amount(workers * memory)
    title = "Zarr to Zarr: {} of operands and result, on workers with {} in all".format(*sizes)
    print_table(title, ("", "time", "peak memory", "workers killed"), lines)


def _write(array: da.Array, path: Path) -> None:
    array.to_zarr(path, overwrite=True, compressors=None)


def _many_tiles(sides: tuple[int, int]) -> None:
    async def scheduler_cpu() -> float:
        return time.thread_time()

    lines = []
    with rig() as bench:
        for code in dc.Code(1, 1, 1, 2), dc.Code(2, 1, 1, 3):
            each = []
            for side in sides:
                a = da.random.default_rng().random((16 * side, 16), chunks=16)
                bench.settle()
                start = bench.client.sync(scheduler_cpu)
                finished(dc.coded_matmul(a, a.T, code=code, chunks=16))
                each.append((bench.client.sync(scheduler_cpu) - start) / side**2)
            lines.append(
                (str(code), *(f"{1000 * t:.1f} ms" for t in each), f"{each[1] / each[0]:.2f}")
            )
    header = "", *(f"{side**2:,} tiles" for side in sides), "ratio"
    print_table("Processor time of the scheduler's thread for each tile", header, lines)


if __name__ == "__main__":
    streaming()
