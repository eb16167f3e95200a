"""Grow XGBoost trees on what the prior leaves unexplained."""

import json
from typing import Any, NamedTuple

import numpy as np
import xgboost

from dask_coded.cost.forest import Forest
from dask_coded.cost.prior import noise_of

_OUTLIER = 4  # Errors are cut off at this many times the noise.


class TreeSettings(NamedTuple):
    """The hyperparameters of the trees, under XGBoost's names."""

    n_estimators: int
    max_depth: int
    learning_rate: float
    min_child_weight: float
    subsample: float


def boost(
    features: np.ndarray, log_errors: np.ndarray, settings: TreeSettings, seed: int
) -> xgboost.Booster:
    """Fit the prior's errors, cut off so that the trees do not learn the outliers that it shed."""
    limit = _OUTLIER * noise_of(log_errors)
    rows = xgboost.DMatrix(features, label=np.clip(log_errors, -limit, limit), nthread=1)
    parameters = settings._asdict()
    rounds = parameters.pop("n_estimators")
    # "exact" splits half way between two measurements; the default splits right at one.
    fixed = {"tree_method": "exact", "base_score": 0.0, "lambda": 5.0, "nthread": 1, "seed": seed}
    return xgboost.train(parameters | fixed, rows, rounds)


def forest_of(booster: xgboost.Booster, depth: int) -> Forest:
    """Copy out trees of at most `depth` levels. A leaf that comes early is repeated below."""
    model: dict[str, Any] = json.loads(booster.save_raw("json"))
    features, numbers = [], []
    splits = 2**depth - 1
    for tree in model["learner"]["gradient_booster"]["model"]["trees"]:
        left, right = tree["left_children"], tree["right_children"]
        nodes = [0]
        for position in range(splits):
            node = nodes[position]
            nodes += [node, node] if left[node] < 0 else [left[node], right[node]]
        features.append([tree["split_indices"][node] if left[node] >= 0 else 0 for node in nodes])
        numbers.append([tree["split_conditions"][node] for node in nodes])  # or a leaf's value
    shape = (-1, 2 * splits + 1)
    values = np.array(numbers, dtype=np.float32).reshape(shape)
    columns = np.array(features, dtype=np.intp).reshape(shape)
    return Forest(columns[:, :splits].copy(), values[:, :splits].copy(), values[:, splits:].copy())
