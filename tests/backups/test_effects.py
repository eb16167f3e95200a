"""What a task's callables and objects say about running it again."""

import functools
import operator
import os
import pathlib
import threading

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from dask._task_spec import Dict, List, Task, TaskRef
from dask.utils import M
from distributed import Lock, Queue, Semaphore, Variable
from sklearn.linear_model import Ridge, SGDRegressor
from toolz import compose, curry

from dask_coded.backups.effects import Effect, examine

COMPUTES, READS, UNKNOWN, ACTS = Effect
X = TaskRef("x")


def own(x):
    return x


class OwnRidge(Ridge):
    pass


def locking(x):
    with Lock("name"):
        return x


def calls_locking(x):
    return locking(x)


@functools.wraps(np.sum)
def disguised(x):
    return x


def effect(function, *arguments, **options):
    return examine(Task("key", function, *arguments, **options)).effect


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (np.add, COMPUTES),
        (np.linalg.svd, COMPUTES),
        (scipy.linalg.qr, COMPUTES),
        (pd.DataFrame.groupby, COMPUTES),
        (pd.Series.to_frame, COMPUTES),
        (operator.getitem, COMPUTES),
        (operator.methodcaller("sum", axis=0), COMPUTES),
        (M.astype, COMPUTES),
        (sum, COMPUTES),
        (Ridge().predict, COMPUTES),
        (np.load, READS),
        (pd.read_csv, READS),
        (own, UNKNOWN),
        (disguised, UNKNOWN),
        (lambda x: x, UNKNOWN),
        (OwnRidge().predict, UNKNOWN),
        (open, UNKNOWN),
        (print, UNKNOWN),
        (os.remove, UNKNOWN),
        (operator.setitem, UNKNOWN),
        (operator.iadd, UNKNOWN),
        (M.send, UNKNOWN),
        ([].append, UNKNOWN),
        (np.save, ACTS),
        (np.copyto, ACTS),
        (np.ndarray.tofile, ACTS),
        (np.ndarray.sort, ACTS),
        (pd.DataFrame.to_csv, ACTS),
        (M.to_sql, ACTS),
        (operator.methodcaller("to_parquet", "a"), ACTS),
        (pathlib.Path("a").write_text, ACTS),
        (SGDRegressor().partial_fit, ACTS),
        (locking, ACTS),
        (calls_locking, ACTS),
    ],
    ids=dask.utils.funcname,
)
@pytest.mark.oldest
def test_a_callable_is_judged_wherever_it_sits(function, expected):
    assert effect(function, X) is expected
    assert effect(functools.partial(function, 1), X) is expected
    assert effect(compose(abs, curry(function)), X) is expected
    assert effect(np.apply_along_axis, function, 0, X) is expected
    assert effect(M.apply, X, func=function) is expected
    assert effect(sum, List(Task(None, function, X))) is expected
    assert effect(dask.utils.apply, M.agg, [X], Dict(how={"a": [function]})) is expected
    assert effect(np.vectorize(function, doc=""), X) is expected


@pytest.mark.parametrize("options", [{"out": X}, {"inplace": True}, {"overwrite_a": True}])
def test_a_function_that_is_asked_to_work_in_place_is_not_known_to_compute(options):
    assert effect(np.negative, X, **options) is UNKNOWN
    assert effect(np.negative, X, **dict.fromkeys(options)) is COMPUTES


@pytest.mark.parametrize("kind", [Lock, Semaphore, Queue, Variable])
def test_whatever_holds_a_distributed_lock_acts(kind):
    held = object.__new__(kind)
    held.__dict__.update(close=lambda: None, refresh_callback=threading.Timer(0, int))
    held.refresh_callback.stop = int
    assert effect(own, held) is ACTS
    assert effect(lambda: held) is ACTS
    assert effect(np.sum, X, threading.Lock()) is COMPUTES


def test_a_team_can_add_its_modules():
    with dask.config.set({"coded.pure-modules": [__name__]}):
        assert effect(own, X) is COMPUTES
        assert effect(own, np.save) is ACTS
