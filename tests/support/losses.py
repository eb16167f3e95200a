"""Local schedulers under which products and shards fail to arrive, and checks of the promise."""

import dask
import numpy as np
import pytest
from dask.task_spec import Task

import dask_coded as dc
from dask_coded.backups.roles import Decode
from dask_coded.stored.shards import shard_graphs as graphs
from dask_coded.stored.shards.storage import ShardStorage

# For data with zeros or tiny entries, where only the bound of the promise is tested.
may_be_swamped = pytest.mark.filterwarnings("ignore:Some entries:dask_coded.CodedWarning")


def scheduler(arrivals):
    """Each decode gets only the slots ``arrivals(quorum, count)``, and None for the others."""

    def starved(task):
        if not isinstance(getattr(task, "func", None), Decode):
            return task
        kept = set(arrivals(task.func.quorum, len(task.args)))
        args = (arg if slot in kept else None for slot, arg in enumerate(task.args))
        return Task(task.key, task.func, *args)

    def get(graph, keys, **options):
        graph = graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph
        return dask.get({key: starved(task) for key, task in dict(graph).items()}, keys)

    return get


def losing(lost):
    """These slots never arrive."""
    return scheduler(lambda quorum, count: set(range(count)) - set(lost))


def hasty(seed=0):
    """Slots arrive in random order, and a decode starts as soon as its quorum lets it."""
    rng = np.random.default_rng(seed)

    def arrivals(quorum, count):
        order = rng.permutation(count).tolist()
        prefixes = (order[:length] for length in range(1, count + 1))
        return next(filter(quorum.accepts, prefixes), order)

    return scheduler(arrivals)


def rebuilt(X, lost):
    """With these slots made again from the others, as after the loss of their workers."""
    shards = X._shards
    missing = dict.fromkeys(shards.positions, lost)
    again = dc.CodedArray(ShardStorage(graphs.rebuilt(shards, shards.code, missing)), X._transposed)
    return again.persist(scheduler=losing(lost))


def relative_error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def _wide(array):
    """In a type whose range and precision exceed those tested, with zeros in the holes."""
    array = np.where(np.isfinite(array), array, 0)
    return array.astype(np.clongdouble if array.dtype.kind == "c" else np.longdouble)


def norms(array, axis):
    return np.sqrt((np.abs(_wide(array)) ** 2).sum(axis, keepdims=True))


def assert_product(result, a, b, *, dtype=None, tol=None, scale=None, loose_infinities=False):
    """``result`` is NumPy's product, within ``tol * scale``: by default, as promised."""
    with np.errstate(all="ignore"):
        expected = np.matmul(a, b, dtype=dtype)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(result, expected)
        return
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(result), finite)
    # BLAS libraries differ on which parts of a complex infinity are NaN.
    if expected.dtype.kind == "f":
        settled = ~finite & ~np.isnan(result) if loose_infinities else ~finite
        np.testing.assert_array_equal(result[settled], expected[settled])
    a = np.atleast_2d(a).astype(expected.dtype)
    b = (b[:, None] if b.ndim == 1 else b).astype(expected.dtype)
    exact = (_wide(a) @ _wide(b)).reshape(expected.shape)
    scale = norms(a, -1) * norms(b, -2) if scale is None else scale
    limits = np.finfo(expected.dtype)
    tol = tol or (1e-10 if limits.bits == 64 else 1e-4)
    allowed = tol * scale.reshape(expected.shape) + limits.eps * np.abs(exact)
    allowed = allowed + (allowed > 0) * limits.smallest_subnormal * a.shape[-1]
    excess = (np.abs(_wide(result) - exact) - allowed)[finite]
    assert excess.max(initial=0) <= 0
