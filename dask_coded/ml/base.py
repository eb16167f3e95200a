"""`Estimator` is the base of all the estimators."""

from __future__ import annotations

import inspect
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from dask_coded.errors import CodedValueError

# Format 1 has no number in it, and lacks only parameters whose defaults keep its meaning.
_FORMAT, _KEY = 2, "_dask_coded_format"


class Estimator(BaseEstimator):
    """An estimator takes sparse input, and its pickles carry the number of their format."""

    stragglers: int | None
    verbose: int

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _KEY: _FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (found := state.pop(_KEY, 1)) > _FORMAT:
            raise CodedValueError(
                f"This estimator was pickled in format {found}, and this release reads up to "
                f"{_FORMAT}. Upgrade dask-coded."
            )
        parameters = inspect.signature(type(self)).parameters.values()
        defaults = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
        super().__setstate__(defaults | state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
