"""Check an estimator's parameters, when it is fitted."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from dask_coded.errors import CodedTypeError, CodedValueError


def number(name: str, value: Any, *, positive: bool = False, finite: bool = True) -> float:
    """Return a parameter that must be a number of zero or more."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise CodedTypeError(f"`{name}` must be one number, not {value!r}.")
    value = float(value)
    if not (value > 0 if positive else value >= 0) or (finite and value == math.inf):
        bound = "above zero" if positive else "zero or more"
        raise CodedValueError(f"`{name}` must be {'finite and ' * finite}{bound}, not {value}.")
    return value


def numbers(name: str, values: Any, *, positive: bool = False) -> np.ndarray:
    """Return one checked `number`, or a list of them, as an array."""
    each = np.atleast_1d(np.asarray(values, object))
    if not each.size:
        raise CodedValueError(f"`{name}` is empty. Give one number or more.")
    return np.array([number(name, value, positive=positive) for value in each])


def flag(name: str, value: Any) -> bool:
    """Return a parameter that must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise CodedTypeError(f"`{name}` must be True or False, not {value!r}.")
    return bool(value)


def choice(name: str, value: Any, *choices: str) -> str:
    """Return a parameter that must be one of the choices."""
    if not (isinstance(value, str) and value in choices):
        raise CodedValueError(f"`{name}` must be one of {list(choices)}, not {value!r}.")
    return value
