"""Measurements are flat dicts; models want arrays."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from dask_coded.errors import CodedValueError

Row = Mapping[str, Any]

_PRODUCT = ("rows", "inner", "columns", "workers")


def is_amount(value: object) -> bool:
    """Return whether this is a finite, non-negative number."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


def table_of(rows: Sequence[Row], columns: Sequence[str]) -> np.ndarray:
    """Return the named fields as an array, with a row for each measurement."""
    for number, row in enumerate(rows, 1):
        for name in columns:
            if not is_amount(row.get(name)):
                found = repr(row[name]) if name in row else "missing"
                raise CodedValueError(
                    f"`{name}` of measurement {number} is {found}, "
                    "and must be a finite number, not below zero."
                )
    values = [[row[name] for name in columns] for row in rows]
    return np.array(values, dtype=float).reshape(len(rows), len(columns))


def seconds_of(rows: Sequence[Row]) -> np.ndarray:
    """Return the measured times."""
    seconds = table_of(rows, ["seconds"])[:, 0]
    if not seconds.all():
        raise CodedValueError(
            f"`seconds` of measurement {seconds.argmin() + 1} is 0, and must be positive."
        )
    return seconds


def products_of(rows: Sequence[Row]) -> np.ndarray:
    """Number the rows, so that alternative plans for one product on one cluster share a number."""
    numbers: dict[object, int] = {}
    keys = (
        tuple(row[name] for name in _PRODUCT) if all(name in row for name in _PRODUCT) else index
        for index, row in enumerate(rows)
    )
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
