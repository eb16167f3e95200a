"""Read measurements, ours or public ones, for training and for the study."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from dask_coded.cli.experiments import STORING
from dask_coded.cost.measurements import products_of, seconds_of, table_of
from dask_coded.cost.model import COLUMNS
from dask_coded.errors import CodedValueError

MEASUREMENTS = Path(__file__).with_name("measurements.csv")
_SIZES = ("rows", "inner", "columns", "workers")


def read_measurements(path: Path) -> list[dict[str, Any]]:
    """The rows of a file that `estimators.profile` wrote."""
    with path.open(newline="", encoding="utf-8-sig") as stream:
        return [
            {name: _number_or_text(text) for name, text in row.items()}
            for row in csv.DictReader(stream)
        ]


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except (TypeError, ValueError):  # A short line's last fields are None.
        return text


@dataclass(frozen=True)
class Dataset:
    """Measurements as arrays, with a row for each."""

    X: np.ndarray
    seconds: np.ndarray
    sides: np.ndarray  # Of the whole product: rows, inner, columns.
    workers: np.ndarray
    families: np.ndarray
    products: np.ndarray  # Alternative plans share a number.

    def __post_init__(self) -> None:
        if len(set(self.sides.prod(axis=1))) < 5:
            raise CodedValueError("The study needs products of five sizes or more. Measure others.")

    @classmethod
    def ours(cls, path: Path) -> Self:
        """Read the products in a file that `estimators.profile` wrote."""
        rows = [row for row in read_measurements(path) if row.get("method") not in STORING]
        sizes = table_of(rows, _SIZES)
        families = np.array([row.get("family", "") for row in rows])
        X, seconds = table_of(rows, COLUMNS), seconds_of(rows)
        return cls(X, seconds, sizes[:, :3], sizes[:, 3], families, products_of(rows))

    @classmethod
    def public(cls, path: Path) -> Self:
        """Read a header, and then lines of lr, lc, rc and milliseconds."""
        table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4), ndmin=2)
        shapes, alike = table[:, :3], np.ones(len(table))
        return cls(shapes, table[:, 3] / 1000, shapes, alike, alike, np.arange(len(table)))

    def largest_fifth(self) -> np.ndarray:
        """A mask of the rows whose whole products have the most multiplications."""
        size = self.sides.prod(axis=1)
        return size >= max(np.quantile(size, 0.8), np.unique(size)[1])
