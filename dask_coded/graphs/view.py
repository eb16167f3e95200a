"""Shards, seen as a matrix or as its transpose."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from dask_coded.codes.code import Code, Side, in_form
from dask_coded.graphs.lazy import Trusted
from dask_coded.graphs.shards import Shards
from dask_coded.planning.sizes import Chunks


class AxisLabels(NamedTuple):
    dim: Hashable | None = None  # xarray's name for the axis
    entries: Any = None  # a pandas Index
    lazy: bool = False  # there is an index, and only computing would show it


Labels = tuple[AxisLabels, ...]  # of each axis; empty if the array has none


class View(Trusted):
    ndim = 2

    def __init__(self, shards: Shards, transposed: bool = False, labels: Labels = ()) -> None:
        self._shards, self._transposed, self._labels = shards, transposed, labels

    @property
    def _meta(self) -> Any:
        return self._shards.meta

    @property
    def _inner_axis(self) -> int:
        """The axis along which a partner multiplies."""
        return int((self._shards.side == "left") != self._transposed)

    @property
    def chunks(self) -> tuple[Chunks, ...]:
        """Each chunk has shards of its own."""
        return (self._shards.outer, self._shards.inner)[:: 1 if self._inner_axis else -1]

    @property
    def shape(self) -> tuple[Any, ...]:
        """That of the matrix."""
        return tuple(map(sum, self.chunks))

    @property
    def dtype(self) -> np.dtype:
        """That of the matrix."""
        return self._shards.dtype

    @property
    def code(self) -> Code:
        """The code, with its history."""
        return in_form(self._shards.code, "mixed")

    @property
    def side(self) -> Side:
        """Which operand the matrix was encoded as."""
        return self._shards.side

    @property
    def stragglers(self) -> int:
        """How many workers it is meant to outlive. `health` says how many it can."""
        return self._shards.stragglers

    @property
    def nbytes(self) -> Any:
        """Of all shards. For integers, the most that values of the type could need.

        It is NaN for a sparse matrix, whose entries are not counted.
        """
        shards = self._shards
        if math.isnan(sum(self.shape)) or shards.is_sparse:
            return math.nan
        return sum(
            shards.chunk_bytes(shards.outer[i], shards.inner[k]) for i, k in shards.positions
        )
