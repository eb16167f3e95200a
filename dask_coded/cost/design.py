"""Choose which product to time next."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dask_coded.cost.features import features_of, terms_of
from dask_coded.cost.measurements import Row, seconds_of, table_of
from dask_coded.cost.model import COLUMNS
from dask_coded.errors import CodedValueError

_NOISE = 0.1  # The relative error of one timing.


def most_informative(
    candidate_rows: Sequence[Row],
    measured_rows: Sequence[Row],
    predicted_seconds: ArrayLike,
    *,
    overhead: float = 0.25,
) -> int:
    """Return the candidate whose timing would say most about the prior, for each second.

    This is greedy Bayesian D-optimal design. The prior is linear and its errors are relative, so
    an experiment observes its terms divided by its time. It gains ½ log(1 + v), where v is the
    present variance of its prediction over that of the noise. A row is measured a second time
    only when no other is left, since the trees learn nothing from a repeat.

    Parameters
    ----------
    candidate_rows : sequence of dict
        Each has the model's ``COLUMNS``.
    measured_rows : sequence of dict
        The same, with ``seconds``. May be empty.
    predicted_seconds : array-like
        The best guess at each candidate's time.
    overhead : float, default=0.25
        Seconds that any experiment takes on top of that, such as to make its operands.

    Returns
    -------
    int
        An index into `candidate_rows`.

    Examples
    --------
    >>> known = dict.fromkeys(COLUMNS, 10)
    >>> candidates = [known | {"tasks": 11}, known | {"tasks": 1000}]
    >>> most_informative(candidates, [known | {"seconds": 1.0}], [1.0, 2.0])
    1
    """
    seconds = np.asarray(predicted_seconds, dtype=float)
    if not candidate_rows:
        raise CodedValueError("There are no candidates to choose from. Give at least one.")
    if seconds.shape != (len(candidate_rows),) or not (np.isfinite(seconds) & (seconds > 0)).all():
        raise CodedValueError(
            f"Give a positive, finite time for each of the {len(candidate_rows)} candidates."
        )
    candidates, measured = table_of(candidate_rows, COLUMNS), table_of(measured_rows, COLUMNS)
    offered = terms_of(features_of(candidates)) / seconds[:, None]
    seen = terms_of(features_of(measured)) / seconds_of(measured_rows)[:, None]

    # No term explains more than all of a time, so in these units each coefficient is 0 to 1.
    unit = np.vstack([offered, seen]).max(axis=0)
    unit[unit == 0] = 1
    offered, seen = offered / (unit * _NOISE), seen / (unit * _NOISE)
    precision = np.eye(len(unit)) + seen.T @ seen
    variance = (offered.T * np.linalg.solve(precision, offered.T)).sum(axis=0)
    rate = np.log1p(variance) / (seconds + overhead)

    done = set(map(tuple, measured))
    new = np.array([tuple(row) not in done for row in candidates])
    return int(np.argmax(rate * new if new.any() else rate))
