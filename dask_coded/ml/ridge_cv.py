"""`RidgeCV` chooses the penalty of a ridge regression by cross-validation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.model_selection import KFold, check_cv

from dask_coded.errors import CodedValueError
from dask_coded.linalg.checks import check_side
from dask_coded.linalg.kernels import linear, moments
from dask_coded.linalg.kernels.moments import Detail, Moments
from dask_coded.linalg.rows import Rows
from dask_coded.ml import inputs, parameters
from dask_coded.ml.ridge import Regressor
from dask_coded.ml.samples import Samples
from dask_coded.ml.solvers import least_squares, wide
from dask_coded.ml.solvers.least_squares import Path
from dask_coded.ml.solvers.scales import Scales, checked
from dask_coded.planning.sizes import Chunks

_MOST_FOLDS = 100  # each has a Gram matrix


class RidgeCV(Regressor):
    """Fit `Ridge` with the best of several penalties. More of them take no more passes.

    Parameters
    ----------
    alphas : array of floats above zero
    fit_intercept : bool
    cv : int, splitter or list of splits, optional
        Folds that share out the samples. They are scored by R², and take one pass in all. By
        default each sample is left out in turn, exactly, which takes a second pass.
    alpha_per_target : bool
        Whether each target gets a penalty of its own. Only without ``cv``.
    stragglers : int, optional
        How many workers may fail, for data that cannot be computed again and so is encoded.
    verbose : int
        Whether to show a progress bar.

    Attributes
    ----------
    alpha_, best_score_ : float or ndarray of shape (n_targets,)
        Without ``cv``, the score is the mean squared error, negated.
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_features_in_ : int

    Examples
    --------
    >>> RidgeCV([0.01, 100]).fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]).alpha_
    0.01
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        cv: Any = None,
        alpha_per_target: bool = False,
        stragglers: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.stragglers = stragglers
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the penalty, and fit all samples with it."""
        alphas = parameters.numbers("alphas", self.alphas, positive=self.cv is None)
        centre = parameters.flag("fit_intercept", self.fit_intercept)
        apart = parameters.flag("alpha_per_target", self.alpha_per_target)
        with inputs.coded_errors():
            cv = 0 if self.cv is None else (splitter := check_cv(self.cv)).get_n_splits()
        if cv > _MOST_FOLDS or (cv and apart):
            raise CodedValueError(
                f"`cv` may have up to {_MOST_FOLDS} folds, and no `alpha_per_target`. For more, "
                "use `GridSearchCV` round `Ridge`."
            )
        X = inputs.features(self, X, fitting=True)
        y, weights = inputs.targets(self, y, X), inputs.weights(sample_weight, X)

        folds = None
        if cv:
            is_plain = type(splitter) is KFold and not splitter.shuffle
            folds = partial(_consecutive, cv) if is_plain else partial(_split, splitter, y)
        rows = Samples.of(self, X, y, weights, many_passes=False, folds=folds).rows()
        if not wide.suits(rows.matrix.shape):
            check_side("RidgeCV", X.shape[1], "Use `GridSearchCV` round `Ridge`.")
        elif rows.is_sparse:
            rows = rows.kept()
        restored: Callable[[np.ndarray], np.ndarray] = np.asarray
        small, whole = rows, None
        if wide.suits(rows.matrix.shape):
            found = Scales.measure(rows, "squares", centre)
            if wide.is_chosen(rows, found):
                (small, restored), whole = wide.reduced(rows, found), found
        if cv:
            scales, path, scores = _by_folds(small, alphas, centre, cv, "gram")
        else:
            scales, path = least_squares.direct(small, alphas, centre)
            scores = _left_out_scores(small, scales, path, alphas, centre)
        apart = apart and scores.shape[1] > 1
        scores = scores if apart else scores.mean(axis=1)
        best = np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)
        self.alpha_ = alphas[best] if apart else float(alphas[best])
        self.best_score_ = scores[best, np.arange(len(best))] if apart else scores[best]
        coef = restored(path.coefficients(np.atleast_1d(self.alpha_)))
        self._keep(coef, whole or scales, rows, inputs.float_type(X), y)
        return self


def _left_out_scores(
    rows: Rows, scales: Scales, path: Path, alphas: np.ndarray, centre: bool
) -> np.ndarray:
    """Return the negated mean squared error of fits that each leave out one sample."""
    centring = rows.centring(scales.moments)
    errors, count = rows.fold(
        linear.left_out_errors,
        shift=centring.shift,
        directions=centring.model(path.directions),
        centre=scales.moments.mean[rows.columns :],
        pulls=path.pulls,
        shrinkage=path.shrinkage(alphas),
        own_share=centre / scales.moments.weight,
    )
    return -errors / count


def _consecutive(folds: int, heights: Chunks) -> da.Array:
    """Return each sample's fold as `KFold` cuts them: the first ones are a sample longer."""
    count = sum(heights)
    if count < folds:
        raise CodedValueError(f"n_samples={count} cannot make {folds} folds. Ask for fewer.")
    ends = np.cumsum(count // folds + (np.arange(folds) < count % folds))
    return da.digitize(da.arange(count, chunks=(heights,)), ends)


def _split(splitter: Any, y: Any, heights: Chunks) -> da.Array:
    count = sum(heights)
    folds, tested = np.zeros(count, int), np.zeros(count, int)
    with inputs.coded_errors():
        splits = splitter.split(np.empty((count, 0)), None if inputs.is_lazy(y) else y)
        for number, (train, test) in enumerate(splits):
            folds[test] = number
            tested[test] += 1 if len(train) + len(test) == count else 2
    if (tested != 1).any():
        raise CodedValueError(
            "`cv` must test each sample once, and train on all the others. For other splits, use "
            "`GridSearchCV` round `Ridge`."
        )
    return da.from_array(folds, (heights,))


def _by_folds(
    rows: Rows, alphas: np.ndarray, centre: bool, cv: int, detail: Detail
) -> tuple[Scales, Path, np.ndarray]:
    """Return the solutions for all samples, and each penalty's mean R² over the folds."""
    found = rows.fold(moments.of_folds, moments.merged_folds, detail=detail, folds=cv)
    folds = list(map(checked, found))
    scores = np.zeros((len(alphas), len(folds[0].mean) - rows.columns))
    for left_out in range(cv + 1):  # the last leaves out none
        others = moments.merged(*folds[:left_out], *folds[left_out + 1 :])
        scales = Scales.of(rows, others, centre)
        if (path := least_squares.path(scales, alphas, insist=rows.is_sparse)) is None:
            return _by_folds(rows, alphas, centre, cv, "factor")
        for row, alpha in enumerate(alphas[:, None] if left_out < cv else ()):
            scores[row] += _r_squared(folds[left_out], scales, path.coefficients(alpha)) / cv
    assert path is not None
    return scales, path, scores


@np.errstate(divide="ignore", invalid="ignore")
def _r_squared(fold: Moments, scales: Scales, coef: np.ndarray) -> np.ndarray:
    residual = np.vstack([-coef, np.eye(coef.shape[1])])  # as a sum of the table's columns
    image = fold.about(scales.moments.mean).values @ residual
    errors = np.sum(image * (image if fold.detail == "factor" else residual), axis=0)
    spread = fold.squares[len(coef) :]
    return np.where(spread > 0, 1 - errors / spread, errors <= 0)
