"""Collections of each kind that `dask_coded.persist` keeps, made so that no source can help.

Their chunks are scattered, and then dropped: only parity can bring one back.
"""

import dask.array as da
import numpy as np
from distributed import get_client
from scipy import sparse

ROWS, PARTS = 240, 6


def _scattered(parts):
    return get_client().scatter(list(parts), hash=False)


def as_array(parts, meta=None):
    futures, meta = _scattered(parts), parts[0][:0] if meta is None else meta
    name = f"scattered-{futures[0].key}"
    graph = {(name, n, *[0] * (meta.ndim - 1)): future for n, future in enumerate(futures)}
    chunks = tuple(part.shape[0] for part in parts), *zip(parts[0].shape[1:])
    return da.Array(graph, name, chunks, meta=meta)


def _cut(whole):
    return [whole[start : start + ROWS // PARTS] for start in range(0, ROWS, ROWS // PARTS)]


def _of_array(make):
    def collection(rng):
        whole = make(rng)
        return as_array(_cut(whole)), whole

    return collection


def _table(rng):
    import pandas as pd

    words = rng.choice(["", "a", "bé", "a longer one", None], ROWS)
    columns = {
        "id": 2**60 + rng.integers(0, 1000, ROWS),
        "x": np.where(rng.random(ROWS) < 0.1, -np.nan, rng.random(ROWS)),
        "word": pd.array(words, "string[pyarrow]"),
        "kind": pd.Categorical(rng.choice(list("abc"), ROWS), list("abc")),
        "count": pd.array(rng.choice([1, 2, None], ROWS), "Int64"),
    }
    return pd.DataFrame(columns, pd.date_range("2020", periods=ROWS, tz="UTC"))


def _of_frame(pick):
    def collection(rng):
        import dask.dataframe as dd

        whole = pick(_table(rng))
        return dd.from_delayed(_scattered(_cut(whole)), whole.iloc[:0]), whole

    return collection


def _dataset(rng):
    import xarray as xr

    rain, days = rng.lognormal(size=(ROWS, 3, 4)), rng.integers(0, 9, ROWS)

    def dataset(wrap):
        variables = {"rain": (("time", "y", "x"), wrap(rain)), "days": ("time", wrap(days))}
        return xr.Dataset(variables, {"time": np.arange(ROWS)}, {"title": "weather"})

    return dataset(lambda whole: as_array(_cut(whole))), dataset(np.asarray)


def _pydata(rng):
    import sparse

    return sparse.random((ROWS, 5, 4), density=0.2, random_state=rng)


KINDS = {
    "floats": _of_array(lambda rng: rng.lognormal(0, 9, (ROWS, 70))),
    "cube": _of_array(lambda rng: rng.integers(-100, 100, (ROWS, 4, 3), "int8")),
    "dates": _of_array(lambda rng: rng.integers(0, 10**9, ROWS).astype("M8[s]")),
    "objects": _of_array(lambda rng: np.array([{"n": n} for n in rng.permutation(ROWS)])),
    "masked": _of_array(lambda rng: np.ma.masked_less(rng.random((ROWS, 9), "float32"), 0.3)),
    "csr": _of_array(lambda rng: sparse.csr_matrix(rng.poisson(0.2, (ROWS, 30)) * 1.0)),
    "pydata": _of_array(_pydata),
    "frame": _of_frame(lambda table: table),
    "series": _of_frame(lambda table: table["word"]),
    "dataset": _dataset,
    "data array": lambda rng: tuple(each["rain"] for each in _dataset(rng)),
}


def assert_same_bits(found, expected):
    """Both are in this process."""
    assert type(found) is type(expected)
    if hasattr(expected, "coords") and hasattr(expected, "attrs"):
        import xarray as xr

        xr.testing.assert_identical(found, expected)
    elif hasattr(expected, "iloc"):
        import pandas as pd

        pd.testing.assert_frame_equal(
            *map(pd.DataFrame, (found, expected)), check_exact=True, check_freq=False
        )
        if "x" in expected:
            assert found["x"].to_numpy().tobytes() == expected["x"].to_numpy().tobytes()
    elif isinstance(expected, np.ma.MaskedArray):
        assert_same_bits(found.data, expected.data)
        assert_same_bits(found.mask, expected.mask)
    elif hasattr(expected, "todense"):
        assert_same_bits(np.asarray(found.todense()), np.asarray(expected.todense()))
    else:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        as_bits = np.ndarray.tolist if expected.dtype.hasobject else np.ndarray.tobytes
        assert as_bits(found) == as_bits(expected)
