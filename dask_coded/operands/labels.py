"""The labels of pandas and xarray. A product pairs entries by position, so labels must agree."""

from __future__ import annotations

import copy
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dask_coded.errors import CodedValueError, warn
from dask_coded.operands.chunking import without_empty_chunks
from dask_coded.operands.validation import Operand
from dask_coded.operands.view import AxisLabels, Labels, View


def of(value: Any) -> Labels:
    pd, xr = sys.modules.get("pandas"), sys.modules.get("xarray")
    if xr and isinstance(value, xr.DataArray | xr.Variable):
        named = value.dims != tuple(f"dim_{axis}" for axis in range(value.ndim))
        indexes = getattr(value, "indexes", {})
        return tuple(AxisLabels(dim if named else None, indexes.get(dim)) for dim in value.dims)
    if pd and isinstance(value, pd.DataFrame | pd.Series):
        return tuple(AxisLabels(None, index) for index in value.axes)
    if (dd := sys.modules.get("dask.dataframe")) and isinstance(value, dd.DataFrame | dd.Series):
        return AxisLabels(lazy=True), *(AxisLabels(None, index) for index in value._meta.axes[1:])
    return value._labels if isinstance(value, View) else ()


def aligned(a: Operand, b: Operand, of_a: Labels, of_b: Labels) -> tuple[Operand, Operand]:
    """Return the operands of ``a @ b``, one reordered to the other's labels as in pandas."""
    if not (of_a and of_b):
        return a, b
    stack = range(-3, -1 - min(len(of_a), len(of_b)), -1)
    for i, j in [(-1, -min(2, len(of_b))), *zip(stack, stack)]:
        if _crossed(of_a, of_b, i, j):
            warn(
                f"Dimension {of_a[i].dim!r} is paired with {of_b[j].dim!r}, by position, where "
                "xarray would go by name. Use `dask_coded.xarray.dot`, or pass each array's `data`."
            )
        elif _unverifiable(of_a[i], of_b[j]) or _unverifiable(of_b[j], of_a[i]):
            warn(
                "A lazy index cannot be compared with the other operand's labels, so entries are "
                "paired by position. If their order is the same, pass that operand's `values`."
            )
        elif _differ(of_a[i], of_b[j]):
            if isinstance(b, View):
                a = _reordered(a, i, of_a[i].entries, of_b[j].entries)
            else:
                b = _reordered(b, j, of_b[j].entries, of_a[i].entries)
    return a, b


def warn_if_ignored(of_a: Labels, of_b: Labels, axes: Sequence[Sequence[int]]) -> None:
    """Warn if labels differ where `numpy.tensordot` and its like pair entries by position."""
    if of_a and of_b and any(_differ(of_a[i], of_b[j]) for i, j in zip(*axes)):
        warn(
            "The labels differ along an axis that is summed, and this function pairs entries by "
            "position, as NumPy's does. Align the operands first, or pass their `values`."
        )


def dropped(operand: Operand) -> Operand:
    """Return the operand without labels. Only a `CodedArray` still has any after `as_operand`."""
    if isinstance(operand, View):
        operand = copy.copy(operand)
        operand._labels = ()
    return operand


def _crossed(of_a: Labels, of_b: Labels, i: int, j: int) -> bool:
    one, other = of_a[i].dim, of_b[j].dim
    if one == other or None in (one, other):
        return False
    return one in [axis.dim for axis in of_b] or other in [axis.dim for axis in of_a]


def _unverifiable(one: AxisLabels, other: AxisLabels) -> bool:
    return one.lazy and other.entries is not None and not _is_default(other.entries)


def _differ(one: AxisLabels, other: AxisLabels) -> bool:
    x, y = one.entries, other.entries
    if x is None or y is None or (one.dim != other.dim and None not in (one.dim, other.dim)):
        return False
    if len(x) != len(y) or x.equals(y):  # lengths are for the check of shapes, or broadcast
        return False
    # pandas counts from zero where it is given no labels.
    return not any(map(_is_default, (x, y))) or set(x) == set(y)


def _is_default(index: Any) -> bool:
    is_range = isinstance(index, sys.modules["pandas"].RangeIndex)
    return is_range and index.start == 0 and index.step == 1


def _reordered(operand: Operand, axis: int, own: Any, wanted: Any) -> Operand:
    own, wanted = own.to_flat_index(), wanted.to_flat_index()
    order = own.get_indexer(wanted) if own.is_unique and wanted.is_unique else np.array([-1])
    if order.min() < 0 or isinstance(operand, View):
        raise CodedValueError(
            f"The operands are not aligned: the labels {list(own[:3])}... meet "
            f"{list(wanted[:3])}... Align them first, or pass `values` to go by position."
        )
    return without_empty_chunks(operand)[(..., order, *[slice(None)] * (-1 - axis))]
