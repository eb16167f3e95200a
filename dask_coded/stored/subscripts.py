"""The subscripts of `numpy.einsum`, as a label for each axis."""

from __future__ import annotations

import numpy as np

from dask_coded.errors import CodedValueError

Subscripts = list[str]


def parse(subscripts: str, ndim_a: int, ndim_b: int) -> tuple[Subscripts, Subscripts, Subscripts]:
    """Return the labels of the axes of the two operands and of the result."""
    try:
        ndim = np.einsum(subscripts, np.ones((1,) * ndim_a), np.ones((1,) * ndim_b)).ndim
    except ValueError as error:
        raise CodedValueError(
            f"{subscripts!r} does not fit operands of {ndim_a} and {ndim_b} dimensions: {error}. "
            "Give a letter for each axis, as in 'ij,j->i'."
        ) from None
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1))
    of_a, of_b = inputs.split(",")
    return _labels(of_a, ndim_a), _labels(of_b, ndim_b), _labels(result, ndim)


def _labels(term: str, ndim: int) -> Subscripts:
    """Return a label for each axis. Those under an ellipsis count from the last, to broadcast."""
    before, _, after = term.partition("...")
    return [*before, *map(str, range(ndim - len(before + after), 0, -1)), *after]
