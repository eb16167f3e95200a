"""Check what an estimator is given. scikit-learn's own checks would gather a lazy X or y."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import dask
import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from dask_coded.coding.chunks import check_bare, check_unmasked, is_pydata
from dask_coded.errors import CodedError, CodedTypeError, CodedValueError, warn
from dask_coded.matmul.api import coded_matmul
from dask_coded.operands import entry, labels, lazy, validation
from dask_coded.operands.frames import is_lazy_frame
from dask_coded.operands.view import AxisLabels
from dask_coded.plugin import queries
from dask_coded.stored.coded_array import CodedArray

# A matrix of real numbers: NumPy's, SciPy's, Dask's or a CodedArray.
Features = Any

_FLOATS = [np.float64, np.float32]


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


def is_lazy(values: Any) -> bool:
    return dask.is_dask_collection(values)


def features(estimator: BaseEstimator, X: Any, *, fitting: bool) -> Features:
    """Return X as a checked matrix, and note or compare its features' number and names."""
    if not fitting:
        check_is_fitted(estimator)
    with coded_errors():
        if not is_lazy(X):
            X = entry.as_operand(X) if is_pydata(X) else X
            how = {"reset": fitting, "dtype": _FLOATS, "accept_sparse": "csr"}
            return validate_data(estimator, unmasked(X), **how)
        matrix = entry.as_operand(_numeric(entry.coded_matrix(X, X)))
        if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "biuf":
            raise CodedValueError(
                f"X must be a matrix of real numbers with a row for each sample, not "
                f"{matrix.dtype} of shape {matrix.shape}. Reshape or convert it."
            )
        if validation.is_unknown(matrix.shape[1:]):
            raise validation.unknown_sizes("the features cannot be counted")
        _check_cluster(matrix)
        validate_data(estimator, _header(X, matrix), reset=fitting, skip_check_array=True)
    if fitting and not isinstance(matrix, CodedArray):
        check_bare(validation.sample_of(matrix))
    return matrix


def _check_cluster(matrix: Features) -> None:
    """Refuse data that is out of reach, and warn in joblib's processes, which have no client."""
    entry.check_reachable(matrix)
    if "LokyProcess" in multiprocessing.current_process().name and not queries.current_client():
        warn(
            "`n_jobs` has started this process, so Dask computes here and on no cluster. Leave "
            "`n_jobs` out, or use joblib's Dask backend: `with joblib.parallel_config('dask')`."
        )


def _numeric(values: Any, name: str = "X") -> Any:
    """Return a lazy frame as floats. Mixed or nullable columns would give objects."""
    if not is_lazy_frame(values):
        return values
    types = dict(values.dtypes) if values.ndim == 2 else {values.name: values.dtype}
    if others := [column for column, each in types.items() if _plain(each).kind not in "biuf"]:
        raise CodedValueError(
            f"The columns {others[:5]} of {name} do not hold numbers. Encode or drop them first."
        )
    return values.astype("float32" if all(x == "float32" for x in types.values()) else "float64")


def _plain(dtype: Any) -> np.dtype:
    """Return NumPy's type for one of pandas'."""
    dtype = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else np.dtype(object)


def _header(X: Any, matrix: Features) -> Any:
    """Return an empty table with the features' names, if pandas gave them any."""
    columns = (labels.of(X) or [AxisLabels()])[-1]
    if columns.entries is None or columns.dim is not None:
        return np.empty((0, matrix.shape[1]))
    return columns.entries.to_series().to_frame().T


def unmasked(values: Any) -> Any:
    """Return the values unless they have a mask, which scikit-learn would ignore."""
    for each in values if isinstance(values, list | tuple) else [values]:
        check_unmasked(each)
    return values


def float_type(X: Features) -> np.dtype:
    return np.dtype("float32" if X.dtype == np.float32 else "float64")


def targets(estimator: BaseEstimator, y: Any, X: Features, *, numeric: bool = True) -> Any:
    """Return ``y`` as a NumPy array, or as a dask array if both it and X are lazy."""
    if y is None:
        name = type(estimator).__name__
        raise CodedValueError(f"{name} requires y to be passed, but the target y is None.")
    if is_lazy_frame(y) and not numeric:
        y = y.astype(_plain(y.dtype if y.ndim == 1 else y.dtypes.iloc[0]))
    y = _column(_numeric(y, "y") if numeric else y, X, "y", np.float64 if numeric else None)
    if y.ndim not in (1, 2) or 0 in y.shape or (numeric and y.dtype.kind not in "biufO"):
        raise CodedValueError(
            f"y must have a row for each sample, and be real, not {y.dtype} of shape {y.shape}."
        )
    if validation.differ(y.shape[0], X.shape[0]):
        raise CodedValueError(
            f"X has {X.shape[0]} samples, and y has {y.shape[0]}. Give one y for each."
        )
    return y


def weights(sample_weight: Any, X: Features) -> Any:
    """Return the samples' weights as `targets` does, or as one number for all."""
    given: Any = 1.0 if sample_weight is None else sample_weight
    if not isinstance(given, Real):
        given = _column(_numeric(given, "sample_weight"), X, "sample_weight", np.float64)
        if given.ndim != 1 or validation.differ(given.shape[0], X.shape[0]):
            raise CodedValueError(
                f"`sample_weight` must have shape ({X.shape[0]},), not {given.shape}."
            )
    if not is_lazy(given) and not 0 <= np.min(given) <= np.max(given) < np.inf:
        raise CodedValueError("Sample weights must be finite, and not negative.")
    return given


def _column(values: Any, X: Features, name: str, dtype: Any) -> Any:
    if is_lazy(values):
        values = values.decode() if isinstance(values, CodedArray) else entry.as_operand(values)
        if is_lazy(X):
            return values
        values = lazy.checked(values).compute()
    with coded_errors():
        return check_array(unmasked(values), dtype=dtype, ensure_2d=False, input_name=name)


def times(X: Features, block: np.ndarray, stragglers: int | None) -> Any:
    """Return ``X @ block``: at once if X is in this process, and else as a lazy coded product."""
    if not isinstance(X, da.Array):
        return X @ block
    return coded_matmul(X, block, stragglers=None if isinstance(X, CodedArray) else stragglers)


def scores(model: Any, X: Any) -> np.ndarray:
    """Return a fitted linear model's value for each sample."""
    X = features(model, X, fitting=False)
    values = np.asarray(times(X, model.coef_.T, model.stragglers)) + model.intercept_
    check_finite(values)
    return values


def check_finite(product: np.ndarray) -> None:
    """Refuse NaN and infinity in X. They show in any product, and need no pass of their own."""
    if not np.isfinite(product).all():
        raise CodedValueError("X contains NaN or infinity. Drop or impute those entries first.")
