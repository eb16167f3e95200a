"""The library's errors and warning. Each error is also the built-in one that NumPy would raise."""

import inspect
import itertools
import os
import traceback
import warnings


class CodedError(Exception):
    """The base of every error that this library raises.

    Examples
    --------
    >>> import dask_coded as dc
    >>> try:
    ...     dc.coded_matmul([[1.0, 2.0]], [[1.0, 2.0]])
    ... except dc.CodedError as error:
    ...     isinstance(error, ValueError)
    True
    """


class CodedValueError(CodedError, ValueError):
    """An argument has the right type and a value that cannot work."""


class CodedTypeError(CodedError, TypeError):
    """An argument has a type that cannot work."""


class TooFewShardsError(CodedValueError):
    """More shards are gone than the code can do without.

    Attributes
    ----------
    left, needed : int
        How many shards remain, and how many always suffice.

    Examples
    --------
    >>> TooFewShardsError(5, 6).needed
    6
    """

    def __init__(self, left: int, needed: int, detail: str = "") -> None:
        super().__init__(left, needed, detail)
        self.left, self.needed, self._detail = left, needed, detail

    def __str__(self) -> str:
        count = f"{self.left} shards are left and {self.needed} are needed."
        remedy = "Persist the data again, with more `stragglers`."
        return " ".join(filter(None, [count, self._detail, remedy]))


class AccuracyError(CodedValueError):
    """No set of products still to be had gives the result within ``tol``.

    Examples
    --------
    >>> issubclass(AccuracyError, CodedError)
    True
    """


class CodedWarning(UserWarning):
    """A product has less protection or accuracy than was asked for, or costs more than it seems.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", CodedWarning)  # refuse to run unprotected
    """


def warn(message: str, category: type[Warning] = CodedWarning) -> None:
    """Give a warning that points at the user's line."""
    package = os.path.dirname(__file__) + os.sep
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = itertools.takewhile(lambda f: f.f_code.co_filename.startswith(package), frames)
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)
