"""A fitted latency model that loads and predicts with NumPy alone."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dask_coded.cost.features import feature_names, features_of, term_names
from dask_coded.cost.forest import Forest
from dask_coded.cost.formula import Formula
from dask_coded.cost.measurements import Row, products_of, seconds_of, table_of
from dask_coded.errors import CodedValueError

if TYPE_CHECKING:
    from dask_coded.cost.regressor import LatencyRegressor

COLUMNS = (
    "lr",  # One worker's multiplication is lr × lc times lc × rc.
    "lc",
    "rc",
    "flops_per_core",
    "streamed_per_core",  # Bytes that multiplications read.
    "copied_per_core",  # Bytes that rechunking, encoding and decoding touch.
    "moved_per_core",  # Bytes sent between workers.
    "wire_seconds",  # The same bytes, over the bandwidth.
    "output_per_core",
    "tasks",  # Those that run.
    "parked_tasks",
    "merged_chunks",  # Inputs of rechunking.
    "transfers",
    "hops",  # The depth of the graph.
    "workers",
)
VERSION = 1
SHIPPED = Path(__file__).with_name("shipped.json")
_LEAST_NOISE, _USUAL_NOISE, _FOREIGN_NOISE = 0.1, 0.2, 0.6  # the last is on an unknown cluster
_FOUR_IN_FIVE = 1.28  # deviations


class NewerFormatError(CodedValueError):
    """A later release of this library wrote the data."""


@dataclass(frozen=True, eq=False)
class LatencyModel:
    """A latency model predicts the seconds that some work takes, from counts of that work.

    Attributes
    ----------
    columns : tuple of str
        What the columns of ``X`` must be.

    Examples
    --------
    >>> rows = [{"lr": n, "lc": n, "rc": 9, "seconds": n * n / 100} for n in range(10, 50)]
    >>> model = LatencyModel.fit(rows, columns=("lr", "lc", "rc"))
    >>> model.predict([[100, 100, 9]], trees=True).round(-1)
    array([100.])
    >>> model.extrapolates([[20, 20, 9], [100, 100, 9]])
    array([False,  True])
    """

    columns: tuple[str, ...]
    formula: Formula = field(repr=False)
    noise: float = field(default=_USUAL_NOISE, repr=False)  # the deviation of its log errors

    @classmethod
    def fit(
        cls, measurements: Sequence[Row], *, tune: bool = False, columns: Sequence[str] = COLUMNS
    ) -> Self:
        """Fit a `LatencyRegressor` to rows that have `columns` and ``seconds``."""
        if not measurements:
            raise CodedValueError("There are no measurements to fit. Measure at least one product.")
        table, seconds = table_of(measurements, columns), seconds_of(measurements)

        from dask_coded.cost.regressor import LatencyRegressor

        regressor = LatencyRegressor(tune=tune).fit(table, seconds, products_of(measurements))
        return cls.from_regressor(regressor, columns)._with_noise(table, seconds)

    def adapted(self, measurements: Sequence[Row]) -> Self:
        """Return the model adjusted to rows that are too few, or too much alike, for `fit`."""
        table, seconds = table_of(measurements, self.columns), seconds_of(measurements)

        from dask_coded.cost.adaptation import adapted

        formula = adapted(self.formula, features_of(table), seconds)
        return replace(self, formula=formula)._with_noise(table, seconds)

    def _with_noise(self, table: np.ndarray, seconds: np.ndarray) -> Self:
        """Return the model with the prior's noise. The trees have seen these rows, and err less."""
        errors = np.log(seconds / self.predict(table, trees=False))
        return replace(self, noise=max(_LEAST_NOISE, 1.4826 * float(np.median(np.abs(errors)))))

    def doubt(self, extrapolates: bool) -> float:
        """Return the factor within which four in five times stay of a prediction."""
        return math.exp(_FOUR_IN_FIVE * math.hypot(self.noise, _USUAL_NOISE * extrapolates))

    @classmethod
    def from_regressor(
        cls, regressor: "LatencyRegressor", columns: Sequence[str] = COLUMNS
    ) -> Self:
        """Keep what a fitted regressor has learned, and name its columns."""
        if regressor.n_features_in_ != len(columns):
            raise CodedValueError(
                f"The regressor was fitted on {regressor.n_features_in_} columns, and `columns` "
                f"names {len(columns)}. Give a name for each."
            )
        return cls(tuple(columns), regressor.formula_)

    def predict(self, X: ArrayLike, *, trees: bool) -> np.ndarray:
        """Return the seconds for each row of `X`: by the prior alone, unless `trees` is true."""
        features = self._features(X)
        return self.formula.predict(features) if trees else self.formula.prior(features)

    def extrapolates(self, X: ArrayLike) -> np.ndarray:
        """Return whether each row of `X` has a feature outside the range that was measured."""
        return self.formula.familiarity(self._features(X)) < 1

    def to_dict(self) -> dict[str, Any]:
        """Return the model as plain lists and numbers, for `json.dumps` and then `from_dict`."""
        formula, forest = self.formula, self.formula.forest
        return {
            "version": VERSION,
            "columns": list(self.columns),
            "prior": dict(zip(term_names(self.columns), formula.coefficients.tolist())),
            "noise": self.noise,
            "low": formula.low.tolist(),
            "high": formula.high.tolist(),
            "trees": {
                "depth": forest.features.shape[1].bit_length(),
                "features": forest.features.ravel().tolist(),
                # The shortest digits that give the same float32 back: half as many as `tolist`'s.
                "thresholds": [float(str(value)) for value in forest.thresholds.flat],
                "leaves": [float(str(value)) for value in forest.leaves.flat],
            },
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `to_dict`, or raise `CodedValueError`: a model that loads can also predict."""
        try:
            check_version(stored["version"], VERSION)
            columns = tuple(stored["columns"])
            count = len(feature_names(columns))
            names = term_names(columns)
            coefficients = _numbers([stored["prior"][name] for name in names], len(names))
            low, high = _numbers(stored["low"], count), _numbers(stored["high"], count)
            if coefficients.min() < 0 or coefficients[0] == 0:
                raise ValueError("the prior could predict a time that is not positive")
            if low.min() < 0 or (low > high).any():
                raise ValueError("a measured range is negative or empty")
            formula = Formula(coefficients, _forest(stored["trees"], count), low, high)
            noise = _numbers([stored.get("noise", _USUAL_NOISE)], 1).clip(0, 10).item()
            return cls(columns, formula, noise)
        except NewerFormatError:
            raise
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise CodedValueError(f"The latency model is not valid: {reason(error)}.") from error

    def _features(self, X: ArrayLike) -> np.ndarray:
        table = np.asarray(X, dtype=float)
        if table.ndim != 2 or table.shape[1] != len(self.columns):
            raise CodedValueError(
                f"X has shape {table.shape}. Give it a row for each plan, "
                f"with the columns {', '.join(self.columns)}."
            )
        if not (np.isfinite(table) & (table >= 0)).all():
            raise CodedValueError("X holds amounts of work, which must be finite and not negative.")
        return features_of(table)


@functools.cache
def shipped_model() -> LatencyModel:
    """Return the model that comes with the package, for clusters that were never calibrated."""
    try:
        model = LatencyModel.from_dict(json.loads(SHIPPED.read_bytes()))
        return replace(model, noise=_FOREIGN_NOISE)
    except (OSError, ValueError) as error:
        raise CodedValueError(
            f"Cannot load {SHIPPED} ({error}). Reinstall dask-coded, or in a checkout of it run "
            "`python -m estimators.train`."
        ) from error


def check_version(found: object, known: int) -> None:
    """Tell a later format from a damaged one."""
    if isinstance(found, int) and found > known:
        raise NewerFormatError(f"Its format is version {found}, and this release reads {known}.")
    if found != known:
        raise ValueError(f"its version is {found!r}")


def reason(error: Exception) -> str:
    """Return what an error from reading stored data says about that data."""
    return f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")


def _numbers(values: Sequence[float], count: int, dtype: type = float) -> np.ndarray:
    array: np.ndarray = np.array(values, dtype=dtype)
    if array.shape != (count,) or not np.isfinite(array).all():
        raise ValueError(f"a list does not hold the {count} finite numbers that it should")
    return array


def _forest(stored: Mapping[str, Any], feature_count: int) -> Forest:
    if stored["depth"] not in range(1, 32):
        raise ValueError(f"the trees' depth is {stored['depth']!r}")
    splits = 2 ** int(stored["depth"]) - 1
    trees = len(stored["features"]) // splits
    features = _numbers(stored["features"], trees * splits, np.intp)
    if ((features < 0) | (features >= feature_count)).any():
        raise ValueError("a tree splits on a feature that does not exist")
    return Forest(
        features.reshape(trees, splits),
        _numbers(stored["thresholds"], trees * splits, np.float32).reshape(trees, splits),
        _numbers(stored["leaves"], trees * (splits + 1), np.float32).reshape(trees, splits + 1),
    )
