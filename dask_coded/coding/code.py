"""`Code`, the value that names a code, and the steps that lead from one code to the next."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np

from dask_coded.coding.circle import Circle, CodeAxis, Factor
from dask_coded.errors import CodedTypeError, CodedValueError

Side = Literal["left", "right"]

MAX_SHARDS = 1024


class CodeStep(NamedTuple):
    """A change to a code. Only ``extend``, which adds ``by`` shards, needs other shards' data."""

    kind: Literal["refine", "split", "extend"]
    axis: CodeAxis
    by: int

    def __str__(self) -> str:
        if self.kind == "extend":
            return f"extend by {self.by}"
        return f"{self.kind} {self.axis} by {self.by}"


@dataclass(frozen=True, repr=False)
class Code:
    """An entangled polynomial code: any `threshold` of its ``shards`` products give ``a @ b``.

    Two codes are equal when their histories are. One that was reached by re-encoding is not the
    fresh code with the same numbers, and their shards do not multiply.

    Parameters
    ----------
    m, n, p : int
        The left operand is cut into m×p blocks, and the right one into p×n.
    shards : int
        How many combinations of those blocks are made. At least ``p*m*n + p - 1``, at most 1024.

    Examples
    --------
    >>> Code(2, 1, 2, shards=8).threshold
    5
    """

    m: int
    n: int
    p: int
    shards: int
    _parent: Code | None = field(default=None, init=False)
    _step: CodeStep | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        for name in ("m", "n", "p", "shards"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=1))
        _check_shards(self.shards)
        threshold = self.p * self.m * self.n + self.p - 1
        if self.shards < threshold:
            raise CodedValueError(
                f"A ({self.m}, {self.n}, {self.p}) code needs {threshold} products, and "
                f"{self.shards} shards give fewer. Use shards >= {threshold}, or smaller m, n, p."
            )

    @classmethod
    def polynomial(cls, m: int, n: int, shards: int) -> Code:
        """Return the code that cuts the left operand's rows and the right one's columns.

        Examples
        --------
        >>> Code.polynomial(3, 2, shards=8).threshold
        6
        """
        return cls(m, n, 1, shards)

    @classmethod
    def matdot(cls, p: int, shards: int) -> Code:
        """Return the code that cuts only the inner dimension.

        Examples
        --------
        >>> Code.matdot(3, shards=8).threshold
        5
        """
        return cls(1, 1, p, shards)

    @property
    def threshold(self) -> int:
        """The number of products that always suffice to decode.

        Examples
        --------
        >>> Code(2, 2, 2, shards=12).threshold
        9
        """
        return circle(self).frequencies

    def __repr__(self) -> str:
        numbers = f"Code(m={self.m}, n={self.n}, p={self.p}, shards={self.shards})"
        origin, *later = lineage(self)
        if not later:
            return numbers
        return f"<{numbers} from {origin}: {', '.join(map(str, steps(self)))}>"

    def __dask_tokenize__(self) -> str:
        return repr(self)


def whole_number(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise CodedTypeError(f"`{name}` must be an integer, not {value!r}.")
    if int(value) < least:
        raise CodedValueError(f"`{name}` must be at least {least}, not {value}.")
    if int(value) >= 2**63:
        raise CodedValueError(f"`{name}` is too large: the limit is 2**63. Give a smaller number.")
    return int(value)


def _check_shards(shards: int) -> None:
    if shards > MAX_SHARDS:
        raise CodedValueError(
            f"A code has at most {MAX_SHARDS} shards, not {shards}. Use a smaller code: "
            "tiles spread it over a cluster of any size."
        )


def after(code: Code, step: CodeStep) -> Code:
    """Return the code that ``step`` makes of ``code``. It may have too few shards to multiply."""
    numbers = {"m": code.m, "n": code.n, "p": code.p, "shards": code.shards}
    if step.kind == "extend":
        numbers["shards"] += step.by
    else:
        numbers[step.axis] *= step.by
        numbers["shards"] *= step.by if step.kind == "split" else 1
    _check_shards(numbers["shards"])
    child = object.__new__(Code)
    vars(child).update(numbers, _parent=code, _step=step)
    return child


def lineage(code: Code) -> list[Code]:
    """Return every code on the way to this one, the fresh one first and this one last."""
    return [*lineage(code._parent), code] if code._parent else [code]


def steps(code: Code) -> list[CodeStep]:
    return [ancestor._step for ancestor in lineage(code) if ancestor._step]


def is_plain(code: Code) -> bool:
    """Return whether every shard is simply a copy of the matrix."""
    return code.m == code.n == code.p == 1


@lru_cache(maxsize=512)
def circle(code: Code) -> Circle:
    if code._parent is None or code._step is None:
        m, n, p = code.m, code.n, code.p
        return Circle.even(
            code.shards, (Factor("p", p, 1), Factor("m", m, p), Factor("n", n, p * m))
        )
    before, (kind, axis, by) = circle(code._parent), code._step
    if kind == "extend":
        return before.extended(by)
    return before.split(axis, by) if kind == "split" else before.refined(axis, by)


def outer_axis(side: Side) -> CodeAxis:
    return "m" if side == "left" else "n"


@lru_cache(maxsize=64)
def table(code: Code, side: Side) -> np.ndarray:
    """Return the weights by shard, outer and inner block. A right operand counts as transposed."""
    return circle(code).table(outer_axis(side), "p")


def cuts(code: Code, axis: CodeAxis) -> tuple[int, ...]:
    """Return into how many parts each of the code's steps cut an axis."""
    return tuple(factor.size for factor in circle(code).factors if factor.axis == axis)
