"""Check what an estimator is given. scikit-learn's own checks would gather a lazy X."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import dask
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from dask_coded.array import CodedArray
from dask_coded.errors import CodedError, CodedTypeError, CodedValueError
from dask_coded.graphs import door, labels, lazy, operands
from dask_coded.graphs.view import AxisLabels
from dask_coded.kernels.chunks import check_unmasked
from dask_coded.matmul import coded_matmul

# A matrix of real numbers: NumPy's, Dask's or a CodedArray.
Features = Any


@contextmanager
def coded_errors() -> Iterator[None]:
    """Make scikit-learn's complaints CodedErrors, in its own words."""
    try:
        yield
    except CodedError:
        raise
    except (TypeError, ValueError) as error:
        kind = CodedTypeError if isinstance(error, TypeError) else CodedValueError
        raise kind(str(error)) from error


def number(name: str, value: Any, *, positive: bool = False, finite: bool = True) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise CodedTypeError(f"`{name}` must be one number, not {value!r}.")
    value = float(value)
    if not (value > 0 if positive else value >= 0) or (finite and value == math.inf):
        bound = "above zero" if positive else "zero or more"
        raise CodedValueError(f"`{name}` must be {'finite and ' * finite}{bound}, not {value}.")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise CodedTypeError(f"`{name}` must be True or False, not {value!r}.")
    return bool(value)


def features(estimator: BaseEstimator, X: Any, *, fitting: bool) -> Features:
    if not fitting:
        check_is_fitted(estimator)
    with coded_errors():
        if not dask.is_dask_collection(X):
            X = unmasked(X)
            return validate_data(estimator, X, reset=fitting, dtype=[np.float64, np.float32])
        matrix = door.as_operand(X)
        if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "biuf":
            raise CodedValueError(
                f"X must be a matrix of real numbers with a row for each sample, not "
                f"{matrix.dtype} of shape {matrix.shape}. Reshape or convert it."
            )
        if fitting and operands.is_unknown(matrix.shape):
            raise operands.unknown_sizes("the samples cannot be counted")
        validate_data(estimator, _header(X, matrix), reset=fitting, skip_check_array=True)
        return matrix


def _header(X: Any, matrix: Features) -> Any:
    """Something with the features' names, if pandas gave them any."""
    columns = (labels.of(X) or [AxisLabels()])[-1]
    if columns.entries is None or columns.dim is not None:
        return matrix
    return columns.entries.to_series().to_frame().T


def unmasked(values: Any) -> Any:
    """scikit-learn would use whatever lies under a mask."""
    for each in values if isinstance(values, list | tuple) else [values]:
        check_unmasked(each)
    return values


def float_type(X: Features) -> np.dtype:
    return np.dtype("float32" if X.dtype == np.float32 else "float64")


def targets(estimator: BaseEstimator, y: Any, samples: int, dtype: Any) -> np.ndarray:
    if y is None:
        name = type(estimator).__name__
        raise CodedValueError(f"{name} requires y to be passed, but the target y is None.")
    with coded_errors():
        y = check_array(_in_memory(y), dtype=dtype, ensure_2d=False, input_name="y")
    if len(y) != samples:
        raise CodedValueError(f"X has {samples} samples, and y has {len(y)}. Give one y for each.")
    return y


def weights(sample_weight: Any, samples: int) -> np.ndarray:
    given = 1.0 if sample_weight is None else _in_memory(sample_weight)
    given = np.full(samples, given) if isinstance(given, Real) else given
    with coded_errors():
        given = check_array(given, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if given.shape != (samples,):
        raise CodedValueError(f"`sample_weight` must have shape ({samples},), not {given.shape}.")
    if given.min() < 0 or not given.any():
        raise CodedValueError("Sample weights must not be negative, nor all be zero.")
    return given


def _in_memory(values: Any) -> Any:
    is_lazy = dask.is_dask_collection(values) and not isinstance(values, CodedArray)
    return unmasked(lazy.checked(values).compute() if is_lazy else values)


def times(X: Features, block: np.ndarray, stragglers: int | None) -> Any:
    """``X @ block``: at once if X is in this process, and otherwise as a lazy coded product."""
    if isinstance(X, np.ndarray):
        return X @ block
    return coded_matmul(X, block, stragglers=None if isinstance(X, CodedArray) else stragglers)


def scores(model: Any, X: Any) -> np.ndarray:
    """A fitted linear model's value for each sample."""
    X = features(model, X, fitting=False)
    values = np.asarray(times(X, model.coef_.T, model.stragglers)) + model.intercept_
    check_finite(values)
    return values


def check_finite(product: np.ndarray) -> None:
    """NaN and infinity in X show in any product, so they need no pass of their own."""
    if not np.isfinite(product).all():
        raise CodedValueError("X contains NaN or infinity. Drop or impute those entries first.")
