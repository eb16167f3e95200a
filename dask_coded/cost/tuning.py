"""Choose the trees' hyperparameters by Bayesian optimisation under cross-validation."""

import math

import numpy as np
from bayes_opt import BayesianOptimization
from sklearn.model_selection import KFold

from dask_coded.cost.boosting import TreeSettings, boost
from dask_coded.cost.features import terms_of
from dask_coded.cost.prior import fit_prior

FOLDS = 10

# Searched on a log scale. The most and the deepest trees still store in under 100 kB.
_LEAST = TreeSettings(10, 1, 0.02, 1, 0.5)
_MOST = TreeSettings(200, 4, 0.3, 20, 1.0)


def folds_of(groups: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return up to ten shuffled pairs of (train, test) masks that keep each group whole."""
    labels = np.unique(groups)
    splits = KFold(min(FOLDS, len(labels)), shuffle=True, random_state=seed).split(labels)
    held_out = [np.isin(groups, labels[test]) for _, test in splits]
    return [(~test, test) for test in held_out]


def tune_trees(
    features: np.ndarray,
    seconds: np.ndarray,
    groups: np.ndarray,
    start: TreeSettings,
    trials: int,
    seed: int,
) -> TreeSettings:
    """Return the best of `trials` settings, the first of which is `start`.

    Best means the least absolute log error. R² would heed only the few longest times.
    """
    if len(np.unique(groups)) < 2:
        return start
    terms = terms_of(features)
    folds = [
        (train, test, np.log(seconds / (terms @ fit_prior(terms[train], seconds[train]))))
        for train, test in folds_of(groups, seed)
    ]
    scores: dict[TreeSettings, float] = {}

    def score(settings: TreeSettings) -> float:
        missed = 0.0
        for train, test, errors in folds:
            booster = boost(features[train], errors[train], settings, seed)
            missed += np.abs(errors[test] - booster.inplace_predict(features[test])).sum()
        scores[settings] = -missed / len(seconds)
        return scores[settings]

    score(start)
    search = BayesianOptimization(
        lambda **point: score(_settings_at(point)),
        dict.fromkeys(TreeSettings._fields, (0.0, 1.0)),
        random_state=seed,
        verbose=0,
        allow_duplicate_points=True,
    )
    search.set_gp_params(alpha=1e-3, n_restarts_optimizer=0)  # Scores are noisy; restarts are slow.
    if trials > 1:  # `maximize` tries one point even when asked for none.
        at_random = math.ceil((trials - 1) / 3)
        search.maximize(init_points=at_random, n_iter=trials - 1 - at_random)
    return max(scores, key=scores.__getitem__)


def _settings_at(point: dict[str, float]) -> TreeSettings:
    trees, depth, rate, weight, subsample = (
        least * (most / least) ** float(point[name])
        for name, least, most in zip(TreeSettings._fields, _LEAST, _MOST)
    )
    return TreeSettings(round(trees), round(depth), rate, weight, min(subsample, 1.0))
